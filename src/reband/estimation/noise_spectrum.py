"""Measuring an image's noise closely enough to make more of it.

A scene has little detail that is fine in both directions. So what is fine down the columns shows the noise's whole
spectrum along the rows, stripes included, and the other way round.
"""

import numpy as np

from reband.degrade.measured import MeasuredNoise, NoiseComponent, Spectrum
from reband.estimation.blocks import BLOCK_SIZE, block_spectra
from reband.estimation.noise import LOW, SILENT, Noise, fit_noise
from reband.ops.color import to_opponent
from reband.ops.dct import dct_matrix

LENGTH = 64  # of the strips whose spectra are taken
STRIPS_PER_LEVEL = 100
MOST_LEVELS = 3


def fit_noise_spectrum(patches: np.ndarray, grain: float) -> MeasuredNoise:
    """From (N, 1 or 3, 64, 64) patches. Coarse noise is measured from lower frequencies on, where it has power."""
    first, brightness = 5 if grain < 2.5 else 3 if grain < 20 else 2, patches.mean(axis=1)
    corner = (np.indices((BLOCK_SIZE, BLOCK_SIZE)).min(axis=0) >= first).ravel()
    components = []
    for plane in to_opponent(patches.swapaxes(0, 1)):
        spectra = block_spectra(plane[:, None])[0]
        spectra[:, 0] = block_spectra(brightness[:, None])[0, :, 0]
        noise = fit_noise(spectra, (False, False), LOW & ~corner, corner)
        down, across = (_along_rows(*pair, noise, first) for pair in ((plane.mT, brightness.mT), (plane, brightness)))
        shapes = [
            Spectrum(level=round((a + b) / 2, 4), down=vertical.round(3).tolist(), across=horizontal.round(3).tolist())
            for (a, vertical), (b, horizontal) in zip(down, across, strict=True)
        ]
        components.append(NoiseComponent(gain=noise.gain, floor=noise.floor, least=noise.least, spectra=shapes))
    return MeasuredNoise(components=components)


def _along_rows(plane: np.ndarray, brightness: np.ndarray, noise: Noise, first: int) -> list[tuple[float, np.ndarray]]:
    """For each of a few levels, a spectrum that is 1 where the fit measured."""
    strips = dct_matrix(BLOCK_SIZE) @ plane.reshape(-1, BLOCK_SIZE, LENGTH) @ dct_matrix(LENGTH).T
    levels = brightness.reshape(-1, BLOCK_SIZE * LENGTH).mean(axis=1)
    squares = strips**2 / (noise.deviation(levels)[:, None, None] ** 2 + SILENT)
    fine, texture = squares[:, first:].mean(axis=1), squares[:, 1:first].mean(axis=(1, 2))
    # How much of each of the strip's frequencies reaches the blocks' coefficients that the fit measured.
    reach = ((dct_matrix(LENGTH).reshape(LENGTH, -1, BLOCK_SIZE) @ dct_matrix(BLOCK_SIZE)[first:].T) ** 2).mean(
        axis=(1, 2)
    )
    # Wider windows at higher frequencies: stripes are a narrow peak at 0, and all else is smooth.
    frequency = np.arange(LENGTH)
    windows = abs(frequency[:, None] - frequency) <= np.minimum(frequency[:, None] // 2, 6)
    shapes = []
    for group in np.array_split(levels.argsort(), np.clip(len(levels) // STRIPS_PER_LEVEL, 1, MOST_LEVELS)):
        flat = group[texture[group].argsort()[: -(-len(group) // 2)]]
        power = windows @ fine[flat].mean(axis=0) / windows.sum(axis=1) + SILENT
        shapes.append((float(levels[flat].mean()), power / (reach @ power)))
    return shapes
