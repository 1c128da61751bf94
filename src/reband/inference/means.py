"""Keeping intensities quantitative: a result has its input's local mean, except where noise was clipped."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

import numpy as np

from reband.image.intensity import IntensityRange

SPACING = 24  # input pixels between the points at which means are matched


def keep_means(result: np.ndarray, tile: np.ndarray, intensity_range: IntensityRange, origin: tuple[int, int]) -> None:
    """Add to `result`, in place, the smooth difference between the tile's mean and its own.

    Means are taken, and spread again, with the same overlapping triangles, which conserves the sum exactly.
    """
    scale = result.shape[1] // tile.shape[1]
    rows, columns = (_place_knots(start, size) for start, size in zip(origin, tile.shape[1:], strict=True))
    shift = _compute_means(tile, rows, columns) - _compute_means(result, rows * scale, columns * scale)
    # Clipping biases the input's mean, and the network has learnt to undo that.
    if any(intensity_range.clipped) and not intensity_range.has_counts:
        is_low, is_high = (tile <= 0) & intensity_range.clipped[0], (tile >= 1) & intensity_range.clipped[1]
        if len(tile) == 1:  # the bias points away from the clipped end
            fraction = np.where(shift > 0, *(_compute_means(mask, rows, columns) for mask in (is_low, is_high)))
        else:  # a camera's colour matrix gives it either sign, in every channel
            fraction = _compute_means(is_low | is_high, rows, columns).max(axis=0)
        shift *= (1.5 - fraction / 0.01).clip(0, 1)
    _add_smoothly(shift, rows * scale, columns * scale, result)


def compute_weighted_means(values: np.ndarray, weights: np.ndarray, origin: tuple[int, int]) -> np.ndarray:
    """A smooth field that has, with these weights, the local sums of the values."""
    rows, columns = (_place_knots(start, size) for start, size in zip(origin, values.shape[1:], strict=True))
    field = np.zeros_like(values)
    means = _compute_means(values * weights, rows, columns) / (_compute_means(weights, rows, columns) + 1e-9)
    _add_smoothly(means, rows, columns, field)
    return field


def _add_smoothly(values: np.ndarray, rows: np.ndarray, columns: np.ndarray, onto: np.ndarray) -> None:
    across = np.zeros((len(values), onto.shape[2], len(rows)), np.float32)
    _spread_values(values.mT, columns, across)
    _spread_values(np.ascontiguousarray(across.mT), rows, onto)


def _place_knots(start: int, size: int) -> np.ndarray:
    """Both ends, and the multiples of the spacing in the whole image, so that tiles agree."""
    return np.array([0, *range(SPACING - start % SPACING, size, SPACING), size])


@lru_cache(maxsize=64)
def _make_ramps(length: int) -> np.ndarray:
    rising = (np.arange(length, dtype=np.float32) + 0.5) / length
    return np.stack([1 - rising, rising])


def _iter_bands(knots: np.ndarray) -> Iterator[tuple[slice, slice, np.ndarray]]:
    for index, (start, stop) in enumerate(pairwise(knots.tolist())):
        yield slice(index, index + 2), slice(start, stop), _make_ramps(stop - start)


def _compute_means(tile: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    for knots in (rows, columns):
        sums = np.zeros((len(tile), len(knots), tile.shape[2]), np.float32)
        for ends, band, ramps in _iter_bands(knots):
            sums[:, ends] += ramps @ tile[:, band]
        sums /= np.convolve(np.diff(knots), [0.5, 0.5])[:, None]
        tile = sums.mT
    return tile


def _spread_values(values: np.ndarray, knots: np.ndarray, onto: np.ndarray) -> None:
    for ends, band, ramps in _iter_bands(knots):
        onto[:, band] += ramps.T @ values[:, ends]
