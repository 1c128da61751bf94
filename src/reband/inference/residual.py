"""What restoring removed."""

import math
from dataclasses import replace

import numpy as np

from reband.image.channels import find_no_data
from reband.image.image import Image
from reband.image.sampling import spread_indices
from reband.inference.plan import RestorationPlan
from reband.inference.region import RegionRestorer
from reband.inference.tiles import plan_tiles
from reband.ops.resample import fill_missing, resize

WINDOW_SIZE, WINDOW_COUNT = 192, 12  # of the sample from which the residual's RMS is estimated


def compute_residual(image: Image, result: Image, axes: str | None = None) -> Image:
    """The input minus the result reduced to its size: float32, in the input's units. Alpha and no-data stay."""
    scale = round(result.scale_factor / image.scale_factor)
    residual = replace(image, pixels=np.empty(image.pixels.shape, np.float32))
    resolved = [replace(image.resolve_axes(axes), pixels=each.pixels) for each in (image, result, residual)]
    before, after, removed = (each.to_canonical_layout() for each in resolved)
    (height, width), no_data_values = before.shape[-2:], image.metadata.no_data_values
    tiles = plan_tiles(height, width, area=1_000_000 // scale**2, margin=2, grid=1)
    for plane in np.ndindex(before.shape[:-3]):
        for tile in tiles:
            window = [slice(part.start * scale, part.stop * scale) for part in tile.window]
            reduced = _downscale_result(after[plane][:, *window], scale, no_data_values)[:, *tile.inner(1)]
            source = before[plane][:, *tile.core]
            with np.errstate(invalid="ignore", over="ignore"):
                removed[plane][:, *tile.core] = np.where(np.isin(source, no_data_values), source, source - reduced)
    if (alpha := resolved[0].alpha) is not None:
        removed[..., alpha, :, :] = before[..., alpha, :, :]
    return residual


def estimate_residual_rms(restorer: RegionRestorer, plan: RestorationPlan) -> float:
    """In the channel group's units, from windows spread over it. Those of a small image cover it whole."""
    group, residuals = plan.group, []
    planes, (height, width) = group.planes(), group.source.shape[-2:]
    grid = (len(planes), math.ceil(height / WINDOW_SIZE), math.ceil(width / WINDOW_SIZE))
    for plane_index, row, column in spread_indices(grid, WINDOW_COUNT):
        rows, columns = (slice(index * WINDOW_SIZE, (index + 1) * WINDOW_SIZE) for index in (row, column))
        result = restorer.restore(plane := planes[plane_index], (rows, columns))
        source = group.source[plane][:, rows, columns]
        with np.errstate(invalid="ignore", over="ignore"):
            residual = source - _downscale_result(result, plan.pipeline.scale, group.no_data_values)
        residuals.append(residual[np.isfinite(residual) & ~find_no_data(source, group.no_data_values)])
    values = np.concatenate(residuals)
    return float(np.hypot.reduce(values, initial=0)) / math.sqrt(max(1, values.size))


def _downscale_result(result: np.ndarray, scale: int, no_data_values: tuple[float, ...]) -> np.ndarray:
    missing = np.broadcast_to(find_no_data(result, no_data_values), result.shape)
    with np.errstate(invalid="ignore", over="ignore"):
        return resize(fill_missing(result.astype(np.float64), missing), 1, scale)
