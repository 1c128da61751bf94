"""The one noise estimator: a Poisson-Gaussian fit, with clipping, to the flattest blocks at each brightness.

Blocks are ranked by their low frequencies and measured by their high ones. For white noise the two are
independent, so picking the flattest does not pick the least noisy.
"""

import math
from dataclasses import dataclass

import numpy as np

from reband.estimation.blocks import BLOCK_SIZE, compute_band_power, make_band_mask

LOW, HIGH = make_band_mask(0.1, 0.75), make_band_mask(0.75)
MOST_BINS = 10
BLOCKS_PER_BIN = 48
LEAST_SHARE = 0.08  # of a bin's blocks are used, however textured they are
FLAT = 1.4  # a flat block's low frequencies hold at most this many times the noise
SILENT = 1e-12  # a variance that counts as none

_erf = np.vectorize(math.erf, otypes=[float])


@dataclass(frozen=True)
class Noise:
    """The variance at the level x is gain * x + floor. Under a camera's offset, the floor is negative."""

    gain: float = 0
    floor: float = 0
    sigma: float = 0  # the root of the mean variance over the image
    least: float = 0  # the line is not followed below this variance
    rise: float = 1  # the variance in the image's bright parts, over that in its dark ones

    def deviation(self, level: np.ndarray) -> np.ndarray:
        return np.sqrt(np.maximum(self.gain * level + self.floor, self.least))


def fit_noise(
    coefficients: np.ndarray, clipped: tuple[bool, bool], ranked: np.ndarray = LOW, measured: np.ndarray = HIGH
) -> Noise:
    """From one channel's (block, 64) coefficients. `clipped` says whether values were cut off at 0 and at 1."""
    means, squares = coefficients[:, 0] / BLOCK_SIZE, coefficients**2
    low, high = compute_band_power(squares, ranked), compute_band_power(squares, measured)
    varying = np.flatnonzero(low + high > SILENT)  # blown highlights and padding say nothing of the noise
    if len(varying) < max(1, len(means) // 50):
        return Noise()
    bins = _bins(varying[means[varying].argsort()], means)
    levels, variances, counts = np.array([_flattest(means[each], low[each], high[each]) for each in bins]).T
    if any(clipped):
        levels, variances, trust = _unclipped(levels, variances, clipped)
        counts *= trust
    gain, floor = _fit_line(levels, variances + SILENT, counts)
    least = float(variances.min() / 2 + SILENT)
    expected = np.maximum(gain * means[varying] + floor, least)
    dark, bright = quantiles(expected, 0.02, 0.99)
    return Noise(gain, floor, math.sqrt(expected.mean()), least, float(bright / dark))


def quantiles(values: np.ndarray, *shares: float) -> np.ndarray:
    """Along the last axis, without the interpolation that makes NumPy's own slow on small arrays."""
    return np.sort(values).T[[round(share * (values.shape[-1] - 1)) for share in shares]]


def _bins(ascending: np.ndarray, means: np.ndarray) -> list[np.ndarray]:
    """Halfway between equal counts and equal widths, so that the few bright blocks of a dark image count."""
    count = min(MOST_BINS, 1 + len(ascending) // BLOCKS_PER_BIN)
    levels = means[ascending]
    indices = np.linspace(0, 1, len(levels)) + (levels - levels[0]) / (levels[-1] - levels[0] + SILENT)
    bins = np.split(ascending, indices.searchsorted(np.arange(1, count) * 2 / count))
    return [each for each in bins if len(each) >= 4] or [ascending]


def _flattest(means: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[float, float, int]:
    order = low.argsort()
    least = min(len(order), max(3, round(LEAST_SHARE * len(order))))
    used = order[: max(least, int(low[order].searchsorted(FLAT * high[order[:least]].sum() / least)))]
    return float(means[used].sum()) / len(used), float(high[used].sum()) / len(used), len(used)


def _unclipped(
    means: np.ndarray, variances: np.ndarray, clipped: tuple[bool, bool]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The Gaussians that have these moments once clipped, and how far to trust each."""
    level, deviation = means, np.sqrt(variances + SILENT)
    for _ in range(8):
        below = (-level / deviation).clip(-8, 2) if clipped[0] else np.full_like(level, -8)
        above = ((1 - level) / deviation).clip(-2, 8) if clipped[1] else np.full_like(level, 8)
        ends = np.stack([below, above])
        (under, within), (first, last) = (1 + _erf(ends / 2**0.5)) / 2, np.exp(-(ends**2) / 2) / (2 * np.pi) ** 0.5
        kept, over = within - under, 1 - within
        mean = below * under + above * over + first - last
        square = below**2 * under + above**2 * over + kept + below * first - above * last
        deviation = np.sqrt((variances + SILENT) / np.maximum(square - mean**2, 0.01))
        level = means - deviation * mean
    return level, deviation**2, kept**4 + 1e-6


def _fit_line(levels: np.ndarray, variances: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """Least squares on relative errors. Texture only ever adds, so points far above the line count less."""
    fitted, gain, floor = variances, 0.0, 0.0
    for _ in range(6):
        weights = counts / fitted**2 / (1 + (4 * np.maximum(variances / fitted - 1, 0)) ** 2)
        weights /= weights.sum()
        centre, middle = weights @ levels, weights @ variances
        spread = weights @ (levels - centre) ** 2
        gain = max(0.0, float(weights @ ((levels - centre) * variances) / (spread + 1e-8)))
        floor = float(middle - gain * centre)
        fitted = np.maximum(gain * levels + floor, variances / 4)
    return gain, floor
