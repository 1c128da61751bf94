"""Hot pixels by the thousand, as a long exposure has them. They would set the range, and pass for the scene's own.

Patches are (N, 1, H, W).
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from reband.estimation.blocks import BLOCK_SIZE, split_blocks
from reband.estimation.impulses import MIN_RATE, find_defects, find_impulses
from reband.estimation.noise import Noise, quantiles
from reband.image.intensity import LonePixels
from reband.ops.inpainting import inpaint


def classify_isolated_pixels(patches: np.ndarray) -> LonePixels:
    """Salt counts as few: it has a repair of its own."""
    if not patches.size or min(patches.shape[2:]) < BLOCK_SIZE:
        return "few"
    strip, lone = _find_isolated_pixels(patches)
    bright = np.count_nonzero(strip[lone] > strip.mean())
    if bright < max(8, MIN_RATE / 2 * strip.size) or find_impulses(patches):
        return "few"
    # Where an amplified photon is a isolated pixel, nothing fainter can show detail. An offset's shading is smooth.
    lower, middle, upper = np.quantile(split_blocks(patches)[0], [0.25, 0.5, 0.75], axis=-1)
    bends = np.diff(middle.reshape(len(patches), patches.shape[2] // BLOCK_SIZE, -1), 2, axis=1)
    spread, rounding = np.median(upper - lower), 2 * find_quantization_step(patches)
    if spread > 0 and quantiles(abs(bends).max(axis=(1, 2), initial=0), 0.9)[0] > 1.5 * spread + rounding:
        return "hot"
    return "photons" if bright > MIN_RATE * strip.size else "few"


def find_quantization_step(patches: np.ndarray) -> float:
    return float(np.diff(np.unique(patches.ravel()[:: 1 + patches.size // 8192])).min(initial=1))


def compute_median_values(patches: np.ndarray) -> np.ndarray:
    """Medians of 3x3 pixels, which even neighbouring hot ones do not reach."""
    return np.asarray(np.median(sliding_window_view(patches, (3, 3), (2, 3)), axis=(-2, -1)))


def remove_hot_pixels(patches: np.ndarray) -> np.ndarray:
    strip, lone = _find_isolated_pixels(patches.copy())
    mask = np.zeros(strip.shape, bool)
    mask[lone] = True
    strip[mask] = inpaint(strip, mask)
    return strip.reshape(patches.shape)


def _find_isolated_pixels(patches: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    strip = patches.reshape(1, -1, patches.shape[-1])
    return strip, find_defects(strip, Noise(), strokes=0)
