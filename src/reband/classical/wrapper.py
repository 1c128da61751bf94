"""Fitting the noise, stabilising its variance, and giving any Gaussian denoiser a network's interface."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import binary_opening

from reband.estimation.degradation import DegradationEstimate
from reband.estimation.noise import Noise
from reband.models import Architecture, Card
from reband.ops.color import OPPONENT, to_opponent

FAINTEST = 1e-4  # of the range; fainter noise leaves nothing to remove
ALMOST_EVEN = 1.1  # a variance that rises by less over the range is taken as constant
ROOT = 1.5**0.5

# Takes (C, H, W) float32 with noise of deviation 1, and that deviation in 255ths of the image's range.
GaussianDenoiser = Callable[[np.ndarray, float], np.ndarray]
Denoiser = Callable[[np.ndarray, list[Noise]], np.ndarray]

_running = threading.Lock()  # one tile already uses every core


@dataclass(frozen=True)
class Method:
    denoise: Denoiser
    margin: int
    slowness: int = 1  # how many times smaller its tiles are, so that progress shows and cancelling is prompt


class Classical:
    def __init__(self, name: str, method: Method, estimate: DegradationEstimate, sigma: float | None) -> None:
        channels = len(estimate.spectra)
        self._method, sigma = method, sigma and min(sigma, 10)
        self._noise = [Noise(0, sigma**2, sigma)] * channels if sigma else estimate.channel_noise(estimate.correlated)
        self.card = Card(
            architecture=Architecture(name=name),
            scale=1,
            channels=3 if channels == 3 else 1,
            size_multiple=1,
            smallest_side=16,
            exact_tiling=False,
            margin=method.margin,
            widest_layer=30 * method.slowness,
            normalise=True,
        )

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        with _running:
            return np.stack([self._method.denoise(image, self._noise) for image in batch]).astype(np.float32)


def stabilise(values: np.ndarray, noise: Noise) -> np.ndarray:
    """The generalised Anscombe transform, after which the noise has deviation 1."""
    if _is_even(noise):
        return values / max(noise.sigma, FAINTEST)
    return 2 * np.sqrt(np.maximum(values / noise.gain + 3 / 8 + noise.floor / noise.gain**2, 0))


def unstabilise(values: np.ndarray, noise: Noise) -> np.ndarray:
    """The level whose noisy values are stabilised to this mean: the closed form of the unbiased inverse."""
    if _is_even(noise):
        return values * max(noise.sigma, FAINTEST)
    values = np.maximum(values, ROOT)  # what no photons at all become; the formula diverges below it
    counts = values**2 / 4 + (ROOT / 4 - (11 / 8 - 5 / 8 * ROOT / values) / values) / values - 1 / 8
    return noise.gain * counts - noise.floor / noise.gain


def _is_even(noise: Noise) -> bool:
    return noise.sigma < FAINTEST or noise.gain + noise.floor <= ALMOST_EVEN * noise.floor


def stabilised(denoise: GaussianDenoiser) -> Denoiser:
    """Colour is denoised as brightness and two differences, in which the noise is as white as before."""

    def wrapped(image: np.ndarray, noises: list[Noise]) -> np.ndarray:
        if min(noise.sigma for noise in noises) < FAINTEST:  # an empty channel must not be mixed with the others
            alone = [
                wrapped(plane[None], [noise])[0] if noise.sigma >= FAINTEST else plane
                for plane, noise in zip(image, noises, strict=True)
            ]
            return np.stack(alone)
        # Each channel is centred, so that single precision holds it however faint the noise.
        ends = np.array([stabilise(np.array([0.0, 1.0]), noise) for noise in noises])
        centres, sigma = ends.mean(axis=1)[:, None, None], 255 / max(np.median(np.ptp(ends, axis=1)), 1)
        planes = np.stack([stabilise(plane.astype(float), noise) for plane, noise in zip(image, noises, strict=True)])
        result = denoise(to_opponent((planes - centres).astype(np.float32)), sigma)
        result = (np.einsum("dc,d...->c...", OPPONENT, result) if len(result) == 3 else result) + centres
        for plane, source, noise in zip(result, image, noises, strict=True):
            plane[...] = np.where(_below_darkness(source, noise), source, unstabilise(plane, noise))
        return result

    return wrapped


def _below_darkness(plane: np.ndarray, noise: Noise) -> np.ndarray:
    """Masks and labels that lie under a camera's offset, where the transform does not reach."""
    if _is_even(noise):
        return np.zeros(plane.shape, bool)
    photons = plane / noise.gain + noise.floor / noise.gain**2
    return (photons < -5) | binary_opening(photons < -0.5, np.ones((3, 3)))


def each_channel(denoise: GaussianDenoiser) -> GaussianDenoiser:
    """For a denoiser of (H, W) planes."""
    return lambda image, sigma: np.stack([denoise(plane, sigma) for plane in image])
