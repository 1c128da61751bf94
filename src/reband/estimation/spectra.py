"""Power by radial frequency."""

import numpy as np

from reband.ops.dct import dct

BINS = 48
FREQUENCIES = (np.arange(BINS) + 0.5) / BINS  # as shares of the Nyquist frequency
LARGEST_SIDE = 1024


def radial_power(samples: np.ndarray) -> np.ndarray:
    """Of the middle of a (C, H, W) image, averaged over its channels. White noise has its variance everywhere."""
    top, left = (max(0, size - LARGEST_SIDE) // 2 for size in samples.shape[1:])
    middle = samples[:, top : top + LARGEST_SIDE, left : left + LARGEST_SIDE].astype(float)
    finite = np.isfinite(middle)
    means = np.where(finite, middle, 0).sum(axis=(1, 2), keepdims=True) / finite.sum(axis=(1, 2), keepdims=True).clip(1)
    power = np.square(dct(np.where(finite, middle - means, 0))).mean(axis=0)
    down, across = (np.arange(size) / size for size in power.shape)
    bins = (np.hypot(down[:, None], across) * BINS).astype(int).ravel()
    counts, sums = (np.bincount(bins, weights, BINS)[:BINS] for weights in (None, power.ravel()))
    return np.interp(FREQUENCIES, FREQUENCIES[counts > 0], sums[counts > 0] / counts[counts > 0])
