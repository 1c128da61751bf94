"""Lossy WebP, by libwebp itself."""

from typing import Annotated, Literal

import imagecodecs
import numpy as np

from reband.degrade.base import AS_GIVEN, Degradation, ParameterRange, sample_parameter, validate_range
from reband.errors import RebandError
from reband.ops.arrays import Array, as_array_like, to_numpy

LONGEST_SIDE = 16383


class Webp(Degradation):
    """Compress and decompress grey or RGB samples, one at a time on the CPU."""

    kind: Literal["webp"] = "webp"
    quality: Annotated[ParameterRange, validate_range(1, 100), AS_GIVEN]

    def apply(self, batch: Array, rng: np.random.Generator) -> Array:
        _, channels, height, width = batch.shape
        if channels not in (1, 3):
            raise RebandError(f"WebP takes 1 or 3 channels, got {channels}")
        if max(height, width) > LONGEST_SIDE:
            raise RebandError(f"WebP takes sides of up to {LONGEST_SIDE} px, got {width}x{height}")
        pixels = (to_numpy(batch).clip(0, 1) * 255).round().astype(np.uint8)
        for sample, quality in zip(pixels, sample_parameter(self.quality, batch, rng).round().ravel(), strict=True):
            rgb = sample.transpose(1, 2, 0).repeat(3 // channels, axis=2)
            decoded = imagecodecs.webp_decode(imagecodecs.webp_encode(rgb, int(quality), lossless=False))
            sample[:] = decoded.transpose(2, 0, 1)[:channels]
        return as_array_like(pixels, batch) / 255
