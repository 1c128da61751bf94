"""The lossy steps of baseline JPEG, batched and on any device."""

from typing import Annotated, Literal

import numpy as np
from array_api_compat import array_namespace

from reband.degrade.base import AS_GIVEN, Degradation, ParameterRange, sample_parameter, validate_range
from reband.errors import RebandError
from reband.ops.arrays import Array, apply_separable, as_array_like, take_pixels
from reband.ops.dct import dct_matrix
from reband.ops.taps import mean_matrix, tap_matrix

# The example tables of ITU-T T.81, annex K, which libjpeg scales by quality.
LUMA_STEPS = np.array(
    [
        [16, 11, 10, 16, 24, 40, 51, 61],
        [12, 12, 14, 19, 26, 58, 60, 55],
        [14, 13, 16, 24, 40, 57, 69, 56],
        [14, 17, 22, 29, 51, 87, 80, 62],
        [18, 22, 37, 56, 68, 109, 103, 77],
        [24, 35, 55, 64, 81, 104, 113, 92],
        [49, 64, 78, 87, 103, 121, 120, 101],
        [72, 92, 95, 98, 112, 100, 103, 99],
    ]
)
CHROMA_STEPS = np.full((8, 8), 99)
CHROMA_STEPS[:4, :4] = [[17, 18, 24, 47], [18, 21, 26, 66], [24, 26, 56, 99], [47, 66, 99, 99]]
TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]])
LUMA = TO_YCBCR[0].astype(np.float32)


class Jpeg(Degradation):
    """Compress and decompress grey or RGB samples. `subsample` halves the chroma both ways (4:2:0)."""

    kind: Literal["jpeg"] = "jpeg"
    quality: Annotated[ParameterRange, validate_range(1, 100), AS_GIVEN]
    subsample: bool = True
    shift: Annotated[ParameterRange, validate_range(0, 16), AS_GIVEN] = (
        0  # rows and columns cropped off since, drawn once a batch
    )

    def apply(self, batch: Array, rng: np.random.Generator) -> Array:
        xp = array_namespace(batch)
        _, channels, height, width = batch.shape
        if channels not in (1, 3):
            raise RebandError(f"JPEG takes 1 or 3 channels, got {channels}")
        quality = sample_parameter(self.quality, batch, rng).round()
        top, left = sample_parameter(self.shift, np.empty(2), rng).astype(int).ravel().tolist()
        rows, columns = _whole_blocks(top, height), _whole_blocks(left, width)
        planes = xp.round(xp.clip(take_pixels(batch, rows, columns), 0, 1) * 255) - 128
        if channels == 1:
            planes = _compress(planes, LUMA_STEPS, quality)
        else:
            planes = _mix(planes, TO_YCBCR)
            luma, chroma = _compress(planes[:, :1], LUMA_STEPS, quality), planes[:, 1:]
            if self.subsample:
                chroma = apply_separable(chroma, mean_matrix(len(rows), 2), mean_matrix(len(columns), 2))
            chroma = _compress(chroma, CHROMA_STEPS, quality)
            if self.subsample:
                chroma = apply_separable(chroma, _doubling(len(rows)), _doubling(len(columns)))
            planes = _mix(xp.concat([luma, chroma], axis=1), np.linalg.inv(TO_YCBCR))
        return xp.clip(xp.round(planes[..., top : top + height, left : left + width] + 128), 0, 255) / 255


def _whole_blocks(before: int, size: int) -> np.ndarray:
    """The indices of a side, with its ends repeated."""
    return np.arange(-before, size + -(before + size) % 16).clip(0, size - 1)


def _mix(planes: Array, matrix: np.ndarray) -> Array:
    return (as_array_like(matrix, planes) @ planes.reshape(planes.shape[0], 3, -1)).reshape(planes.shape)


def _doubling(size: int) -> np.ndarray:
    """Linear interpolation, as libjpeg's "fancy" upsampling."""
    outputs = np.arange(size)
    nearest_two = np.stack([outputs // 2, outputs // 2 + outputs % 2 * 2 - 1], axis=1)
    return tap_matrix(nearest_two, np.array([0.75, 0.25]), size // 2)


def _compress(planes: Array, table: np.ndarray, quality: np.ndarray) -> Array:
    xp = array_namespace(planes)
    down, across = planes.shape[-2] // 8, planes.shape[-1] // 8
    percent = np.where(quality < 50, 5000 // quality, 200 - 2 * quality)
    steps = as_array_like(np.tile(((table * percent + 50) // 100).clip(1, 255), (down, across)), planes)
    vertical, horizontal = (np.kron(np.eye(blocks), dct_matrix(8)) for blocks in (down, across))
    coefficients = xp.round(apply_separable(xp.round(planes), vertical, horizontal) / steps) * steps
    return xp.clip(xp.round(apply_separable(coefficients, vertical.T, horizontal.T)), -128, 127)
