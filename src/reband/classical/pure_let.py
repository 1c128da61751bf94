"""PURE-LET (Luisier et al., 2011): the mix of Haar shrinkages with the least estimated Poisson-Gaussian risk."""

import numpy as np
from scipy.optimize import lsq_linear

from reband.classical.patches import in_parallel
from reband.classical.wrapper import FAINTEST, Method
from reband.estimation.noise import Noise

LEVELS = 4
BORDER = 2**LEVELS
MOST_WEIGHT = 1.3


def pure_let(image: np.ndarray, noises: list[Noise]) -> np.ndarray:
    return np.stack([_denoised(plane, noise) for plane, noise in zip(image, noises, strict=True)])


def _denoised(plane: np.ndarray, noise: Noise) -> np.ndarray:
    if noise.sigma < FAINTEST:
        return plane
    padded = smooth = np.pad(plane, BORDER, mode="symmetric")
    bands = []
    for level in range(LEVELS):
        details = [_analysed(smooth, level, signs) for signs in ((1, -1), (-1, 1), (-1, -1))]
        smooth = _analysed(smooth, level, (1, 1))
        variance = noise.deviation(smooth) ** 2 + np.float32(FAINTEST**2)
        bands += [(level, *each, variance) for each in zip(((1, -1), (-1, 1), (-1, -1)), details, strict=True)]
    parts = [part for pair in in_parallel(lambda band: _candidates(*band, noise.gain), bands) for part in pair]
    candidates, divergences = np.stack([image.ravel() for image, _ in parts]), np.array([each for _, each in parts])
    base = _synthesised(smooth, LEVELS - 1, (1, 1))
    gram, products = np.zeros((len(parts),) * 2), np.zeros(len(parts))
    for rows, target in zip(
        *(np.array_split(each, 64, -1) for each in (candidates, (padded - base).ravel())), strict=True
    ):
        rows = rows.astype(float)  # the candidates are nearly collinear
        gram += rows @ rows.T
        products += rows @ target
    # Bounded, or noise that is not quite white would have whole bands inverted.
    root = np.linalg.cholesky(gram + np.eye(len(gram)) * (1e-9 * gram.trace() + 1e-12))
    best = lsq_linear(root.T, np.linalg.solve(root, products - divergences), (0, MOST_WEIGHT), "bvls")
    weights = best.x.astype(np.float32)
    return (base + (weights @ candidates).reshape(base.shape))[BORDER:-BORDER, BORDER:-BORDER]


def _candidates(
    level: int, signs: tuple[int, int], detail: np.ndarray, variance: np.ndarray, gain: float
) -> list[tuple[np.ndarray, float]]:
    """The band's large coefficients, and its small ones: each as an image, with its covariance with the noise."""
    area = 4 ** (level + 1)  # coefficients are means over this many pixels
    power = np.minimum(detail * detail * (area / 9) / variance, 2)
    power *= power
    power *= power
    kept = np.exp(-power)
    # Exact derivatives, by the coefficient and by the local mean that sets its threshold.
    slope = kept * (variance * (1 - 8 * power) + 4 * gain**2 * power * detail * detail / variance)
    small, covariance = detail * kept, slope.sum(dtype=float) / area
    return [
        (_synthesised(detail - small, level, signs), variance.sum(dtype=float) / area - covariance),
        (_synthesised(small, level, signs), covariance),
    ]


def _analysed(plane: np.ndarray, level: int, signs: tuple[int, int], direction: int = 1) -> np.ndarray:
    for axis, sign in enumerate(signs):
        other = np.roll(plane, -direction * 2**level, axis)
        plane = (np.add if sign > 0 else np.subtract)(plane, other, out=other)
    plane *= 0.25
    return plane


def _synthesised(band: np.ndarray, level: int, signs: tuple[int, int]) -> np.ndarray:
    band = _analysed(band, level, signs, -1)
    for finer in reversed(range(level)):
        band = _analysed(band, finer, (1, 1), -1)
    return band


PURE_LET = Method(pure_let, margin=BORDER)
