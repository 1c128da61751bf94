"""Restoring the darkest part of deep data once more, at a contrast at which the models can see its noise.

Beside a bright bead, a background's noise can be a ten-thousandth of the range: less than a network's own error.
"""

from collections.abc import Iterator

import numpy as np

from reband.estimation.blocks import BLOCK_SIZE, compute_band_power
from reband.estimation.degradation import DegradationEstimate, estimate_degradation
from reband.estimation.hot_pixels import find_quantization_step
from reband.estimation.noise import HIGH, SILENT, quantiles
from reband.estimation.roughness import UINT8_STEP
from reband.inference.means import compute_weighted_means
from reband.ops.resample import bin_pixels, upscale_nearest

ZOOM = 10  # in contrast, from one pass to the next
MAX_PASS_COUNT = 3
REACH = 2  # pixels, over which a bright one sways its neighbours
FADE = 0.3  # of the brightened range, at its top


def brighten(values: np.ndarray) -> np.ndarray:
    return np.minimum(values * np.float32(ZOOM), 1)


def iter_low_intensity_estimates(estimate: DegradationEstimate) -> Iterator[DegradationEstimate]:
    """For each further pass that the image needs."""
    for _ in range(MAX_PASS_COUNT):
        if not _hides_noise(estimate):
            return
        estimate = estimate_degradation(brighten(estimate.patches), (estimate.clipped[0], False))
        yield estimate


def blend_low_intensity_pass(
    result: np.ndarray, low_intensity: np.ndarray, tile: np.ndarray, origin: tuple[int, int]
) -> None:
    """Take into `result`, in place, the `shadows` restored from the brightened tile, wherever that was not cut off."""
    scale, peaks = result.shape[1] // tile.shape[1], np.pad(tile.max(axis=0), REACH, mode="edge")
    for _ in range(2):
        peaks = np.maximum.reduce([peaks[start : start - 2 * REACH or None] for start in range(2 * REACH + 1)]).T
    dark = ((1 - ZOOM * peaks[None]) / FADE).clip(0, 1)
    low_intensity /= ZOOM
    # Each pass moves some light into the parts that the other one supplies.
    for part, weights in ((result, 1 - dark), (low_intensity, dark)):
        part += upscale_nearest(compute_weighted_means(tile - bin_pixels(part, scale), weights, origin), scale)
    result += (low_intensity - result) * upscale_nearest(dark, scale)


def _hides_noise(estimate: DegradationEstimate) -> bool:
    dark = estimate.spectra[:, :, 0].max(axis=0) / BLOCK_SIZE < (1 - FADE) / ZOOM
    variances = compute_band_power(estimate.spectra[:, dark] ** 2, HIGH).mean(axis=0)
    variances = variances[variances > SILENT]
    least_share = 0.3 if estimate.colour else 0.1  # an ordinary photograph's shadows are not worth twice the time
    if len(variances) <= least_share * len(dark) or quantiles(variances, 0.25)[0] > UINT8_STEP**2:
        return False
    # Brightening eight bits would show nothing but their steps.
    return find_quantization_step(estimate.patches[estimate.patches < 1 / ZOOM]) < UINT8_STEP / 2
