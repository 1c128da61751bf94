"""Whether two images show the same thing in the same place."""

from functools import lru_cache
from typing import Literal

import numpy as np
from scipy import fft

from reband.errors import RebandError
from reband.training.data.examples import Example, as_sample, resized

LARGEST_SIDE = 512


@lru_cache(maxsize=8)
def _band(shape: tuple[int, int], fine: float, coarse: float) -> np.ndarray:
    """The power response of the difference of two Gaussian blurs."""
    squared = np.add.outer(fft.fftfreq(shape[0]) ** 2, fft.rfftfreq(shape[1]) ** 2)
    return np.subtract(*(np.exp(-2 * (np.pi * sigma) ** 2 * squared) for sigma in (fine, coarse))) ** 2


class _Pair:
    """The spectra of the middles of two images of one size."""

    def __init__(self, first: np.ndarray, second: np.ndarray) -> None:
        self.planes = [as_sample(_middle(each), 1)[0].astype(float) for each in (first, second)]
        height, width = self.shape = self.planes[0].shape
        # The taper keeps the borders, which always line up, from counting.
        taper = np.outer(np.hanning(height + 2)[1:-1], np.hanning(width + 2)[1:-1]) ** 0.5
        self.spectra = [fft.rfft2((plane - plane.mean()) * taper) for plane in self.planes]

    def band(self, fine: float, coarse: float) -> np.ndarray:
        return _band(self.shape, fine, coarse)

    def correlation(self) -> float:
        band, (first, second) = self.band(2, 16), self.spectra
        product, *powers = (
            (band * (a * b.conj()).real).sum() for a, b in ((first, second), (first,) * 2, (second,) * 2)
        )
        return float(product / (np.sqrt(powers[0]) * np.sqrt(powers[1]) + 1e-300))

    def structure(self, spectrum: np.ndarray) -> float:
        """How many times more power a spectrum has at the scale of objects than white noise would."""
        power = abs(spectrum) ** 2
        return float(np.average(power, weights=self.band(2, 16) + 1e-300) / (power.mean() + 1e-300))

    def shift(self) -> tuple[int, int]:
        """Rows and columns by which the first lies off the second, where that is beyond doubt."""
        match = fft.irfft2(self.band(0.8, 4) * self.spectra[0] * self.spectra[1].conj(), self.shape)
        if match.max() <= 7 * match.std() or match[0, 0] > 0.9 * match.max():
            return 0, 0
        peak = np.unravel_index(match.argmax(), self.shape)
        down, across = (
            int((place + size // 2) % size - size // 2) for place, size in zip(peak, self.shape, strict=True)
        )
        return down, across


def _middle(pixels: np.ndarray, ratio: int = 1) -> np.ndarray:
    top, left = (max(0, size // ratio - LARGEST_SIDE) // 2 * ratio for size in pixels.shape[:2])
    return pixels[top : top + LARGEST_SIDE * ratio, left : left + LARGEST_SIDE * ratio]


def relation(first: Example, second: Example) -> Literal["duplicate", "repeat", "other"]:
    """A repeat differs by nothing but noise of its own. A copy, also one saved again, shares the noise."""
    if (first.capture.shape, first.capture.dtype) != (second.capture.shape, second.capture.dtype):
        return "other"
    pair = _Pair(first.capture, second.capture)
    difference, fine = pair.spectra[0] - pair.spectra[1], pair.band(0, 0.6)
    if np.std(pair.planes[0] - pair.planes[1]) <= 0.01 * np.ptp(pair.planes[0]):
        own, apart = (np.median((abs(each) ** 2)[fine >= np.median(fine)]) for each in (pair.spectra[0], difference))
        if apart <= 0.02 * own:
            return "duplicate"
    means, spread = [plane.mean() for plane in pair.planes], pair.planes[0].std()
    steady, correlation = abs(means[0] - means[1]) < 0.6 * spread, pair.correlation()
    alike = correlation > 0.99 or (correlation > 0.4 and pair.structure(difference) < 14)
    return "repeat" if steady and alike and pair.shift() == (0, 0) else "other"


def exposure_of(path: object, capture: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """The gain and offset that give a truth its capture's brightness. Refuses a pair that does not line up."""
    ratio, sizes = len(truth) // len(capture), [f"{each.shape[1]}x{each.shape[0]}" for each in (capture, truth)]
    if truth.shape[:2] != (ratio * capture.shape[0], ratio * capture.shape[1]):
        raise RebandError(f"{path}: it is {sizes[0]} and its truth {sizes[1]}, which is no whole multiple")
    pair = _Pair(capture, truth if ratio == 1 else resized(_middle(truth, ratio), 1 / ratio))
    if (shift := pair.shift()) != (0, 0):
        raise RebandError(f"{path}: misaligned with its truth, by {shift[1]} px across and {shift[0]} px down")
    if pair.correlation() < 0.3 and min(map(pair.structure, pair.spectra)) > 15:
        raise RebandError(f"{path}: its truth shows something else")
    # On block means, so that neither the capture's noise nor the truth's extra detail counts.
    height, width = (size // 8 * 8 or size for size in pair.shape)
    noisy, clean = (
        plane[:height, :width].reshape(-1, min(8, height), max(1, width // 8), min(8, width)).mean(axis=(1, 3)).ravel()
        for plane in pair.planes
    )
    gain = np.mean((clean - clean.mean()) * noisy) / clean.var() if clean.std() else 1
    # Clipping moves the mean of noise by up to 0.4 deviations, which is for the network to undo.
    clipped = max(np.mean(capture == end) for end in (capture.min(), capture.max())) > 0.005
    if (
        np.abs(noisy - clean).mean() <= (0.75 if clipped else 0.25) * np.std(pair.planes[0] - gain * pair.planes[1])
        or gain <= 0
    ):
        return 1, 0
    return float(gain), float(noisy.mean() - gain * clean.mean())
