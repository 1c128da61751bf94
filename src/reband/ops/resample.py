"""Resizing (C, H, W) tiles tap by tap, which, unlike a matrix product, stays linear in their size."""

from collections.abc import Callable

import numpy as np

from reband.ops.taps import Taps, cubic_taps, linear_taps, mirror_indices

MIN_REFLECTED_GAP, MAX_REFLECTION = 4, 16  # pixels


def resize(tile: np.ndarray, up: int, down: int = 1, taps: Callable[[int, float], Taps] = cubic_taps) -> np.ndarray:
    """Scale by up / down, rounding the sides up."""
    if up == down:
        return tile
    # The pass along the rows is the slow one, so it gets the smaller array.
    for axis in (-1, -2) if up > down else (-2, -1):
        size = tile.shape[axis]
        positions, weights = taps(-(-size * up // down), down / up)
        positions, weights = mirror_indices(positions, size).T, weights.astype(tile.dtype).T
        weights = weights[..., None] if axis == -2 else weights
        result = tile.take(positions[0], axis) * weights[0]
        for tap in range(1, len(positions)):
            part = tile.take(positions[tap], axis)
            part *= weights[tap]
            result += part
        tile = result
    return tile


def fill_missing(tile: np.ndarray, missing: np.ndarray, depth: int = 4) -> np.ndarray:
    """Replace missing pixels by a smooth continuation of their neighbours, or by mid-grey far from any."""
    if depth == 0 or not missing.any():
        return np.where(missing, np.float32(0.5), tile)
    total, weight = (resize(part, 1, 2, linear_taps) for part in (np.where(missing, 0, tile), ~missing * np.float32(1)))
    coarse = fill_missing(total / np.maximum(weight, 1e-6), weight == 0, depth - 1)
    return np.where(missing, upscale_nearest(coarse, 2)[:, : tile.shape[1], : tile.shape[2]], tile)


def reflect_into_missing(tile: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """Fill wide gaps by reflection, and the rest smoothly. Beside a smooth fill a network underestimates the noise."""
    tile = fill_missing(tile, missing)
    for _ in range(2):
        width = tile.shape[-1]
        rows = np.nonzero(missing.any(axis=-1))
        gaps, columns = missing[rows], np.arange(width, dtype=np.int32)
        before = np.maximum.accumulate(np.where(gaps, -width - MAX_REFLECTION, columns), axis=-1)
        after = np.minimum.accumulate(np.where(gaps, 2 * width + MAX_REFLECTION, columns)[:, ::-1], axis=-1)[:, ::-1]
        is_near = np.minimum(columns - before, after - columns) <= MAX_REFLECTION
        row, column = np.nonzero(is_near & (after - before > MIN_REFLECTED_GAP))
        before, after = before[row, column], after[row, column]
        source = np.where(column - before <= after - column, 2 * before + 1, 2 * after - 1) - column
        is_valid = ~gaps[row, source := source.clip(0, width - 1)]
        channel, y = rows[0][row[is_valid]], rows[1][row[is_valid]]
        tile[channel, y, column[is_valid]] = tile[channel, y, source[is_valid]]
        missing = missing.copy()
        missing[channel, y, column[is_valid]] = False
        tile, missing = tile.mT, missing.mT
    return tile


def upscale_nearest(tile: np.ndarray, scale: int) -> np.ndarray:
    return tile if scale == 1 else tile.repeat(scale, axis=-1).repeat(scale, axis=-2)


def bin_pixels(tile: np.ndarray, scale: int) -> np.ndarray:
    return tile if scale == 1 else tile.reshape(len(tile), -1, scale, tile.shape[2] // scale, scale).mean(axis=(2, 4))


def upscale_peaks(tile: np.ndarray, scale: int, highest: float) -> np.ndarray:
    """For sparse spots on zeros. Keeps their sums, and heights up to `highest`, where a cubic would ring."""
    if scale == 1:
        return tile
    # A step of Richardson and Lucy's, against the blur of the linear upscale.
    peaks = tile.clip(0, highest)
    ratios = np.divide(peaks, _blur_linearly(peaks), out=np.zeros_like(peaks), where=peaks > 0)
    return resize(tile + peaks * (_blur_linearly(ratios) - 1), scale, taps=linear_taps)


def _blur_linearly(tile: np.ndarray) -> np.ndarray:
    return bin_pixels(resize(tile, 2, taps=linear_taps), 2)


def compute_strength_offset(source: np.ndarray, result: np.ndarray, scale: int) -> np.ndarray:
    """What `result` gains at strength 0: all that was removed from `source`, at the result's size."""
    return resize(source - resize(result, 1, scale), scale)
