"""Changes of size."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Literal

import numpy as np
from pydantic import Field

from reband.degrade.base import Degradation
from reband.ops.arrays import Array, apply_separable, take_pixels
from reband.ops.taps import Taps, cubic_taps, mean_matrix, tap_matrix


def resized(batch: Array, shape: Sequence[int], taps: Callable[[int, float], Taps] = cubic_taps) -> Array:
    sides = zip(batch.shape[-2:], shape, strict=True)
    return apply_separable(batch, *(tap_matrix(*taps(expected, size / expected), size) for size, expected in sides))


@lru_cache(maxsize=16)
def _reduction_matrix(size: int, factor: int, antialias: bool) -> np.ndarray:
    return tap_matrix(*cubic_taps(-(-size // factor), factor, antialias), size)


class Reduction(Degradation):
    """Sides become ceil(side / factor), in every sample."""

    factor: int = Field(ge=1)
    chance: Literal[1] = 1

    @property
    def reduction(self) -> int:
        return self.factor


class Bicubic(Reduction):
    """As MATLAB's `imresize(image, 1 / factor)`."""

    kind: Literal["bicubic"] = "bicubic"
    antialias: bool = True  # OpenCV and PyTorch reduce without

    def apply(self, batch: Array, rng: np.random.Generator) -> Array:
        return apply_separable(
            batch, *(_reduction_matrix(size, self.factor, self.antialias) for size in batch.shape[-2:])
        )


class Area(Reduction):
    """The mean of each square, as a sensor's pixels and binning take it."""

    kind: Literal["area"] = "area"

    def apply(self, batch: Array, rng: np.random.Generator) -> Array:
        return apply_separable(batch, *(mean_matrix(size, self.factor) for size in batch.shape[-2:]))


class PixelZoom(Degradation):
    """Magnify the top left corner `factor` times by repeating pixels, as pixel art is shown. Keeps the size."""

    kind: Literal["pixel-zoom"] = "pixel-zoom"
    factor: int = Field(ge=1)

    def apply(self, batch: Array, rng: np.random.Generator) -> Array:
        return take_pixels(batch, *(np.arange(size) // self.factor for size in batch.shape[-2:]))


class Decimate(Reduction):
    """Keep every `factor`th pixel from the first, which lies (factor - 1) / 2 off the bicubic grid."""

    kind: Literal["decimate"] = "decimate"

    def apply(self, batch: Array, rng: np.random.Generator) -> Array:
        return batch[..., :: self.factor, :: self.factor] * 1  # a copy, not a view of the input
