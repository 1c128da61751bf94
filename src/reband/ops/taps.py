"""One-dimensional filters as taps: for each output, the positions that it reads and their weights."""

from collections.abc import Callable

import numpy as np

MIN_SIGMA = 1e-3  # stands in for a sigma of zero

Taps = tuple[np.ndarray, np.ndarray]


def mirror_indices(indices: np.ndarray, size: int) -> np.ndarray:
    """Fold indices into range(size) as a mirror that repeats the edge sample."""
    folded = indices % (2 * size)
    return np.where(folded < size, folded, 2 * size - 1 - folded)


def tap_matrix(positions: np.ndarray, weights: np.ndarray, size: int) -> np.ndarray:
    """The matrix whose row i sums `weights[i]` times the samples at `positions[i]`."""
    rows = len(positions)
    cells = np.arange(rows)[:, None] * size + mirror_indices(positions, size)
    weights = np.broadcast_to(weights, positions.shape)
    return np.bincount(cells.ravel(), weights.ravel(), rows * size).reshape(rows, size)


def mean_matrix(size: int, count: int) -> np.ndarray:
    """The matrix that averages each `count` samples in turn."""
    return tap_matrix(np.arange(size + -size % count).reshape(-1, count), np.array(1 / count), size)


def cubic_taps(count: int, step: float, antialias: bool = True) -> Taps:
    """The kernel of MATLAB's `imresize`, for `count` outputs that lie `step` inputs apart."""
    return _taps(count, step, 2, _cubic, antialias)


def linear_taps(count: int, step: float) -> Taps:
    return _taps(count, step, 1, lambda t: 1 - t, antialias=True)


def _cubic(t: np.ndarray) -> np.ndarray:
    return np.where(t <= 1, (1.5 * t - 2.5) * t**2 + 1, -0.5 * (t - 1) * (t - 2) ** 2)


def _taps(count: int, step: float, radius: int, kernel: Callable[[np.ndarray], np.ndarray], antialias: bool) -> Taps:
    stretch = max(step, 1) if antialias else 1
    centres = (np.arange(count)[:, None] + 0.5) * step - 0.5
    first = np.floor(centres - radius * stretch).astype(int) + 1
    positions = first + np.arange(int(np.ceil(2 * radius * stretch)))
    weights = kernel(np.minimum(np.abs(positions - centres) / stretch, radius))
    return positions, weights / weights.sum(axis=1, keepdims=True)


def gaussian_offsets(sigma: float, radius: int | None = None) -> np.ndarray:
    radius = int(np.ceil(3 * sigma)) if radius is None else radius
    return np.arange(-radius, radius + 1)


def gaussian_taps(sigma: float, radius: int | None = None) -> np.ndarray:
    taps = np.exp(-0.5 * (gaussian_offsets(sigma, radius) / max(sigma, MIN_SIGMA)) ** 2)
    return np.asarray(taps / taps.sum())
