"""PSNR and SSIM, under a protocol that is stated with every score."""

from dataclasses import dataclass

import numpy as np

from reband.errors import RebandError
from reband.ops.taps import gaussian_taps

MAX_PSNR = 100.0  # stands for identical images, so that means stay finite
LUMA = np.array([65.481, 128.553, 24.966]) / 255  # BT.601, from 16 to 235, as MATLAB's rgb2ycbcr
WINDOW = gaussian_taps(1.5, radius=5)
BAND_ROWS = 256


@dataclass(frozen=True)
class Protocol:
    luma: bool = False
    border: int = 0

    def __str__(self) -> str:
        channels = "BT.601 luma" if self.luma else "all channels"
        border = f"without a border of {self.border} px" if self.border else "no border removed"
        return f"{channels}, {border}, mean of the images' scores; SSIM with an 11x11 Gaussian window"

    def scores(self, result: np.ndarray, truth: np.ndarray, peak: float) -> tuple[float, float]:
        """PSNR and SSIM of (..., sample, Y, X) arrays."""
        inner = slice(self.border, -self.border or None)
        result, truth = result[..., inner, inner], truth[..., inner, inner]
        if min(truth.shape[-2:]) < len(WINDOW):
            raise RebandError(f"scores need at least {len(WINDOW)} pixels a side inside the border")
        squares, similarities = [], []
        for plane in np.ndindex(truth.shape[:-3]):
            for top in range(0, truth.shape[-2], BAND_ROWS):
                rows = slice(top, top + BAND_ROWS + len(WINDOW) - 1)
                first, second = (self.prepared(each[plane][:, rows], peak) for each in (result, truth))
                errors = (first - second)[:, :BAND_ROWS]
                squares.append((np.square(errors).sum(), errors.size))
                if first.shape[1] >= len(WINDOW):
                    similarity = _compute_ssim_map(first, second)
                    similarities.append((similarity.sum(), similarity.size))
        error, ssim = (np.divide(*np.sum(each, axis=0)) for each in (squares, similarities))
        if not np.isfinite(error):
            raise RebandError("it or its truth has NaN or infinite pixels")
        return convert_mse_to_psnr(error), float(ssim)

    def prepared(self, samples: np.ndarray, peak: float) -> np.ndarray:
        values = samples.astype(float) / peak
        return np.tensordot(LUMA, values[:3], 1)[None] + 16 / 255 if self.luma and len(values) >= 3 else values


def convert_mse_to_psnr(squared_error: float) -> float:
    """PSNR, from a mean squared error at a peak of 1."""
    return -10 * float(np.log10(max(squared_error, 10 ** (-MAX_PSNR / 10))))


def _compute_ssim_map(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Wang et al. (2004), wherever the window fits."""
    a, b, squares, product = map(_apply_window, (first, second, first**2 + second**2, first * second))
    means, cross = a * a + b * b, a * b
    return (2 * cross + 0.01**2) * (2 * (product - cross) + 0.03**2) / (means + 0.01**2) / (squares - means + 0.03**2)


def _apply_window(planes: np.ndarray) -> np.ndarray:
    for axis in (1, 2):
        planes = np.einsum("...k,k->...", np.lib.stride_tricks.sliding_window_view(planes, len(WINDOW), axis), WINDOW)
    return planes
