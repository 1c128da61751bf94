"""Changes to values, pixel by pixel."""

from typing import Literal

import numpy as np
from array_api_compat import array_namespace
from pydantic import Field

from reband.degrade.base import Amount, Degradation, Fraction, Signed, sample_parameter_like
from reband.ops.arrays import Array


class Quantise(Degradation):
    """Clip to [0, 1] and round, as saving to an integer file does."""

    kind: Literal["quantise"] = "quantise"
    bits: int = Field(8, ge=1, le=24)

    def apply(self, batch: Array, rng: np.random.Generator) -> Array:
        xp, steps = array_namespace(batch), 2**self.bits - 1
        return xp.round(xp.clip(batch, 0, 1) * steps) / steps


class Darken(Degradation):
    """gain * max(x - black, 0) ** gamma + offset: a photograph made to look like fluorescence."""

    kind: Literal["darken"] = "darken"
    black: Fraction = 0
    gamma: Amount = 1
    gain: Amount = 1
    offset: Fraction = 0

    def apply(self, batch: Array, rng: np.random.Generator) -> Array:
        spans = (self.black, self.gamma, self.gain, self.offset)
        black, gamma, gain, offset = (sample_parameter_like(span, batch, rng) for span in spans)
        return gain * array_namespace(batch).clip(batch - black, 0, None) ** gamma + offset


class Saturate(Degradation):
    """Multiply each channel's distance from the pixel's mean by `factor`, and clip."""

    kind: Literal["saturate"] = "saturate"
    factor: Signed

    def apply(self, batch: Array, rng: np.random.Generator) -> Array:
        xp = array_namespace(batch)
        mean = xp.mean(batch, axis=1, keepdims=True)
        return xp.clip(mean + sample_parameter_like(self.factor, batch, rng) * (batch - mean), 0, 1)
