"""Degradations in sequence."""

import math
from typing import Annotated, Literal, Self

import numpy as np
from array_api_compat import array_namespace
from pydantic import Field, model_validator

from reband.degrade.base import (
    AS_GIVEN,
    Amount,
    Degradation,
    ParameterRange,
    sample_parameter,
    sample_parameter_like,
    validate_range,
)
from reband.degrade.blur import AnisotropicBlur, ColourBlur, GaussianBlur, KernelBlur, Sharpen, unsharp_mask
from reband.degrade.jpeg import Jpeg
from reband.degrade.measured import MeasuredNoise
from reband.degrade.noise import (
    CameraNoise,
    CountNoise,
    GaussianNoise,
    PoissonGaussianNoise,
    RepairedImpulses,
    SaltAndPepper,
    ShapedNoise,
    Speckle,
    Streaks,
)
from reband.degrade.processing import ProcessedNoise
from reband.degrade.raw import RawNoise
from reband.degrade.resize import Area, Bicubic, Decimate, PixelZoom, resized
from reband.degrade.tone import Darken, Quantise, Saturate
from reband.degrade.webp import Webp
from reband.ops.arrays import Array
from reband.ops.taps import cubic_taps, linear_taps

BLURS = (GaussianBlur, AnisotropicBlur, KernelBlur)


class _Nesting(Degradation):
    steps: list["Step"]

    def drawn(self, rng: np.random.Generator) -> Self:
        return super().drawn(rng).model_copy(update={"steps": [step.drawn(rng) for step in self.steps]})


class Chain(_Nesting):
    kind: Literal["chain"] = "chain"

    @model_validator(mode="after")
    def _keep_one_size(self) -> Self:
        if self.reduction > 1 and self.chance < 1:
            raise ValueError("a chain that changes the size cannot have a chance")
        return self

    @property
    def reduction(self) -> int:
        return math.prod(step.reduction for step in self.steps)

    def blurs(self) -> Self:
        """This chain with nothing but its blurs."""
        steps = [step.blurs() if isinstance(step, Chain) else step for step in self.steps]
        return self.model_copy(
            update={
                "steps": [step for step in steps if isinstance(step, BLURS) or (isinstance(step, Chain) and step.steps)]
            }
        )

    def blur_kernels(self, count: int, side: int, rng: np.random.Generator) -> np.ndarray:
        """`count` draws of what the blurs make of one bright pixel, as (count, side, side)."""
        points = np.zeros((count, 1, side, side), np.float32)
        points[..., side // 2, side // 2] = 1
        return self.blurs()(points, rng)[:, 0]

    def apply(self, batch: Array, rng: np.random.Generator) -> Array:
        for step in self.steps:
            batch = step(batch, rng)
        return batch if self.steps else batch * 1  # always a new array


class OneOf(_Nesting):
    """Applies one of the `steps` to each sample, with equal probabilities."""

    kind: Literal["one-of"] = "one-of"

    @model_validator(mode="after")
    def _check_reductions(self) -> Self:
        if len({step.reduction for step in self.steps}) != 1:
            raise ValueError("expected at least one step, and the same reduction factor in all")
        if self.reduction > 1 and self.chance < 1:
            raise ValueError("steps that change the size cannot have a chance")
        return self

    @property
    def reduction(self) -> int:
        return self.steps[0].reduction

    def drawn(self, rng: np.random.Generator) -> Self:
        settled = super().drawn(rng)
        return settled.model_copy(update={"steps": [settled.steps[rng.integers(len(self.steps))]]})

    def apply(self, batch: Array, rng: np.random.Generator) -> Array:
        indices = rng.integers(len(self.steps), size=batch.shape[0])
        return array_namespace(batch).stack([self.steps[i](batch[n], rng) for n, i in enumerate(indices)])


class _SizePreserving(_Nesting):
    @model_validator(mode="after")
    def _keep_the_size(self) -> Self:
        if any(step.reduction > 1 for step in self.steps):
            raise ValueError("these nested steps cannot change the size")
        return self


class ToneMappedNoise(_SizePreserving):
    """Adds the error that the `steps` cause, faded out within `rolloff` of 0 and 1, as by a contrast curve."""

    kind: Literal["tone-mapped-noise"] = "tone-mapped-noise"
    rolloff: Annotated[ParameterRange, validate_range(0.001, 0.5), AS_GIVEN]

    def apply(self, batch: Array, rng: np.random.Generator) -> Array:
        xp = array_namespace(batch)
        slopes = xp.clip(xp.minimum(batch, 1 - batch) / sample_parameter_like(self.rolloff, batch, rng), 0, 1)
        return batch + slopes * (Chain(steps=self.steps)(batch, rng) - batch)


class ResampledNoise(_SizePreserving):
    """Adds the error that the `steps` cause in an image which was resized by `factor` and sharpened afterwards.

    Only the error is resampled and sharpened, so the scene stays as it is.
    """

    kind: Literal["resampled-noise"] = "resampled-noise"
    factor: Annotated[ParameterRange, validate_range(0.25, 16), AS_GIVEN]
    sharpening: Amount = 0
    sharpening_sigma: Amount = (0.6, 1.6)

    def apply(self, batch: Array, rng: np.random.Generator) -> Array:
        errors, shape = array_namespace(batch).empty_like(batch), batch.shape[-2:]
        for index, factor in enumerate(sample_parameter(self.factor, batch, rng).ravel()):
            original = resized(batch[index], [max(1, round(side / factor)) for side in shape])
            errors[index] = resized(Chain(steps=self.steps)(original, rng) - original, shape)
        return batch + unsharp_mask(
            errors, sample_parameter(self.sharpening, batch, rng), sample_parameter(self.sharpening_sigma, batch, rng)
        )


class Enlarged(_SizePreserving):
    """As if it had been `factor` times smaller, had met the `steps` there, and was then upscaled by interpolation."""

    kind: Literal["enlarged"] = "enlarged"
    factor: Annotated[ParameterRange, validate_range(1, 16), AS_GIVEN]
    linear: bool = False
    steps: list["Step"] = []

    def apply(self, batch: Array, rng: np.random.Generator) -> Array:
        result, shape = array_namespace(batch).empty_like(batch), batch.shape[-2:]
        damage, taps = Chain(steps=self.steps), linear_taps if self.linear else cubic_taps
        for index, factor in enumerate(sample_parameter(self.factor, batch, rng).ravel()):
            small = resized(batch[index], [max(1, round(side / factor)) for side in shape])
            result[index] = resized(damage(small, rng), shape, taps)
        return result


Step = Annotated[
    GaussianBlur
    | AnisotropicBlur
    | KernelBlur
    | ColourBlur
    | Bicubic
    | Area
    | Decimate
    | GaussianNoise
    | PoissonGaussianNoise
    | ShapedNoise
    | Speckle
    | SaltAndPepper
    | RepairedImpulses
    | CountNoise
    | CameraNoise
    | RawNoise
    | ProcessedNoise
    | MeasuredNoise
    | Jpeg
    | Webp
    | Quantise
    | Darken
    | Saturate
    | Sharpen
    | Streaks
    | PixelZoom
    | ResampledNoise
    | ToneMappedNoise
    | Enlarged
    | OneOf
    | Chain,
    Field(discriminator="kind"),
]
