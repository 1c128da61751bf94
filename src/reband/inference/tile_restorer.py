"""Restoring one tile: from stored values into the models' range, through them, and back."""

from dataclasses import dataclass

import numpy as np

from reband.image.channels import ChannelGroup, Plane, find_no_data
from reband.image.intensity import IntensityRange
from reband.image.sampling import MAX_NORMALIZED_VALUE
from reband.inference.low_intensity import blend_low_intensity_pass, brighten
from reband.inference.means import keep_means
from reband.inference.pipeline import Pipeline
from reband.inference.plan import RestorationPlan
from reband.inference.tiles import Tile
from reband.ops.casting import cast_into
from reband.ops.resample import (
    compute_strength_offset,
    fill_missing,
    reflect_into_missing,
    resize,
    upscale_nearest,
    upscale_peaks,
)


@dataclass(frozen=True)
class TileRestorer:
    plan: RestorationPlan
    strength: float

    @property
    def group(self) -> ChannelGroup:
        return self.plan.group

    def __call__(self, plane: Plane, tile: Tile, constants: dict[int, np.generic]) -> None:
        target = self.group.target[plane][:, *tile.placed(self.plan.pipeline.scale)]
        # The upscale of a mosaic's phase can overshoot its target.
        cast_into(self.values(plane, tile, constants)[:, : target.shape[1], : target.shape[2]], target)

    def values(self, plane: Plane, tile: Tile, constants: dict[int, np.generic]) -> np.ndarray:
        """The tile's restored core, as floats in the channel group's units."""
        intensity_range, scale = self.plan.intensity_range, self.plan.pipeline.scale
        low, high = intensity_range.low, intensity_range.high
        values, missing = self.group.read(plane, tile.window)
        inner = (slice(None), *tile.inner(scale))
        # Single precision holds 16 bits exactly, but not every offset or magnitude of wider types.
        exact: np.ndarray = values.astype(np.float32 if values.itemsize <= 2 else np.float64, order="C")
        if missing is not None:
            exact[missing] = low
        repaired, removed = self.plan.repair(exact)
        excess = None  # what bypasses the models
        if intensity_range.outliers:
            excess = exact - exact.clip(low, high)
            exact.clip(low, high, out=exact)
        if self.strength < 1 and removed.size:
            excess = np.zeros_like(exact) if excess is None else excess
            excess[repaired] += removed * (1 - self.strength)
        if high > low and len(constants) < len(values) and not self.plan.is_identity:
            exact -= low
            exact /= high - low
            result = self._network(exact.astype(np.float32, copy=False), missing, tile)[inner]
            result = result.astype(exact.dtype, copy=False)
            result *= high - low
            result += low
        else:
            result = upscale_nearest(exact, scale)[inner]
        if excess is not None and excess.any():
            result += upscale_peaks(excess, scale, MAX_NORMALIZED_VALUE * (high - low))[inner]
        for sample, value in constants.items():  # a flat plane, or an empty colour, stays exactly as it is
            result[sample] = value
        if self.group.premultiplied:
            result *= resize(np.nan_to_num(self.group.opacity(plane, tile.window)), scale)[inner].clip(0, 1)
        for no_data_value in self.group.no_data_values if self.group.target.dtype.kind != "f" else ():
            _avoid_value(result, no_data_value, low, self.group.target.dtype)
        if missing is not None:
            # Enlarged transparency has a soft edge, which shows the filled colour rather than the hidden one.
            stored = self.group.source[plane][:, *tile.window]
            shown = self.group.alpha is None or self.group.opacity(plane, tile.window) > 0
            no_data = np.broadcast_to(find_no_data(stored, self.group.no_data_values) & shown, stored.shape)
            kept = upscale_nearest(missing if scale == 1 else no_data, scale)[inner]
            np.copyto(result, upscale_nearest(stored, scale)[inner], where=kept)
        return result

    def _network(self, normal: np.ndarray, missing: np.ndarray | None, tile: Tile) -> np.ndarray:
        intensity_range, pipeline = self.plan.intensity_range, self.plan.pipeline
        scale = pipeline.scale
        if missing is not None:
            normal = reflect_into_missing(normal, missing)
        result = _run_passes((pipeline, *self.plan.low_intensity_passes), normal, intensity_range, tile)
        if self.strength < 1:
            result += compute_strength_offset(normal, result, scale) * np.float32(1 - self.strength)
        if any(clipped := intensity_range.clipped):  # those ends are the sensor's or the file's limits
            result.clip(0 if clipped[0] else -np.inf, 1 if clipped[1] else np.inf, out=result)
        return result


def _avoid_value(result: np.ndarray, value: float, valid_value: float, dtype: np.dtype) -> None:
    """In place, move what would be stored as the no-data `value` one count towards `valid_value`."""
    limits = np.iinfo(dtype)
    result[abs(result.clip(limits.min, limits.max) - value) <= 0.5] = value + (1 if valid_value > value else -1)


def _run_passes(
    pipelines: tuple[Pipeline, ...], normal: np.ndarray, intensity_range: IntensityRange, tile: Tile
) -> np.ndarray:
    result, origin = pipelines[0](normal), (tile.window[0].start, tile.window[1].start)
    if pipelines[0].normalise:
        keep_means(result, normal, intensity_range, origin)
    if pipelines[1:] and (brightened := brighten(normal)).min() < 1:
        blend_low_intensity_pass(result, _run_passes(pipelines[1:], brightened, intensity_range, tile), normal, origin)
    return result


def upscale_alpha(group: ChannelGroup, plane: Plane, tile: Tile, scale: int) -> None:
    alpha = group.source[plane][:, *tile.window]
    if scale > 1:
        missing = ~np.isfinite(alpha)
        smooth = resize(fill_missing(alpha.astype(np.float64), missing), scale).clip(0, group.opaque)
        alpha = np.where(upscale_nearest(missing, scale), upscale_nearest(alpha, scale), smooth)
    cast_into(alpha[:, *tile.inner(scale)], group.target[plane][:, *tile.placed(scale)])
