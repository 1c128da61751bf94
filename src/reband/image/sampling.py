"""The patches, spread over a channel group's planes, that stand for all of it in its analysis."""

import math

import numpy as np

from reband.image.channels import ChannelGroup, Plane
from reband.image.intensity import IntensityRange
from reband.ops.resample import fill_missing

PATCH_SIZE = 32
JPEG_BLOCK_SIZE = 8
MIN_PATCH_COUNT, MAX_PATCH_COUNT = 64, 512
PIXELS_PER_PATCH = 20_000  # between those bounds, which keeps the analysis a small share of the work
MAX_NORMALIZED_VALUE = 1000  # in ranges; outliers are cut off here
GOLDEN_RATIO = (5**0.5 - 1) / 2


def spread_indices(grid_shape: tuple[int, ...], max_count: int) -> list[list[int]]:
    """A stratified sample of the grid's cells. Offsets follow the golden ratio, so they do not alias with its rows."""
    total = math.prod(grid_shape)
    steps = np.arange(min(total, max_count))
    chosen = np.unique(((steps + steps * GOLDEN_RATIO % 1) * total / len(steps)).astype(int))
    return np.transpose(np.unravel_index(chosen, grid_shape)).tolist()


def spread_planes(group: ChannelGroup, max_count: int) -> list[Plane]:
    planes = group.planes()
    return [planes[index] for (index,) in spread_indices((len(planes),), max_count)]


def sample_patches(
    group: ChannelGroup,
    intensity_range: IntensityRange,
    thorough: bool = False,
    side: int = PATCH_SIZE,
    max_missing: float = 0.25,
    max_count: int = MAX_PATCH_COUNT,
) -> np.ndarray:
    """(N, C, H, W) float32 in the channel group's range, on JPEG's grid. N may be 0.

    Missing pixels are filled, and a patch in which they reach the fraction `max_missing` is dropped.
    """
    planes, (channels, height, width) = group.planes(), group.source.shape[-3:]
    tall, wide = min(side, height), min(side, width)
    tops, lefts = (
        np.linspace(0, size - span, max(1, math.ceil((size - JPEG_BLOCK_SIZE + 1) / span))).astype(int)
        // JPEG_BLOCK_SIZE
        * JPEG_BLOCK_SIZE
        for size, span in ((height, tall), (width, wide))
    )
    grid = (len(planes), len(tops), len(lefts))
    affordable = MAX_PATCH_COUNT if thorough else group.value_count // channels // PIXELS_PER_PATCH
    patches = []
    for plane_index, row, column in spread_indices(grid, min(max_count, max(MIN_PATCH_COUNT, affordable))):
        top, left = tops[row], lefts[column]
        values, missing = group.read(planes[plane_index], (slice(top, top + tall), slice(left, left + wide)))
        if missing is None:
            patches.append(values)
        elif missing.mean() < max_missing:
            patches.append(np.where(missing, fill_missing(np.where(missing, 0.0, values), missing), values))
    if not patches or intensity_range.high == intensity_range.low:
        return np.empty((0, channels, tall, wide), np.float32)
    stacked: np.ndarray = np.array(patches, np.float32 if group.source.itemsize <= 2 else np.float64)
    with np.errstate(over="ignore"):
        stacked -= intensity_range.low
        stacked /= intensity_range.high - intensity_range.low
    return stacked.clip(-MAX_NORMALIZED_VALUE, MAX_NORMALIZED_VALUE, out=stacked).astype(np.float32, copy=False)
