"""Noises. None clips; fields are drawn by NumPy, so one seed gives one result on every device."""

from typing import Annotated, Literal

import numpy as np
from array_api_compat import array_namespace

from reband.degrade.base import (
    AS_GIVEN,
    Amount,
    Degradation,
    Fraction,
    ParameterRange,
    Signed,
    sample_parameter,
    sample_parameter_like,
    validate_range,
)
from reband.degrade.blur import gaussian_blur
from reband.frequency import Masking
from reband.ops.arrays import Array, as_array_like, to_device_of, to_numpy
from reband.ops.inpainting import inpaint
from reband.ops.taps import gaussian_offsets, gaussian_taps


def white(batch: Array, rng: np.random.Generator) -> Array:
    return as_array_like(rng.standard_normal(tuple(batch.shape), dtype=np.float32), batch)


def correlated(batch: Array, sigmas: np.ndarray, rng: np.random.Generator) -> Array:
    """Unit-variance noise, smoothed by a Gaussian of each sample's sigma."""
    count, channels, height, width = batch.shape
    border = int(gaussian_offsets(sigmas.max())[-1])  # mirroring would raise the variance at the edges
    field = rng.standard_normal((count, channels, height + 2 * border, width + 2 * border), dtype=np.float32)
    smooth = gaussian_blur(as_array_like(field, batch), sigmas)[..., border : border + height, border : border + width]
    deviations = np.reshape([np.sum(gaussian_taps(sigma) ** 2) for sigma in sigmas.ravel()], sigmas.shape)
    return smooth / as_array_like(deviations, batch)


class GaussianNoise(Degradation):
    kind: Literal["gaussian-noise"] = "gaussian-noise"
    sigma: Amount

    def apply(self, batch: Array, rng: np.random.Generator) -> Array:
        return batch + sample_parameter_like(self.sigma, batch, rng) * white(batch, rng)


class ShapedNoise(Degradation):
    """White noise whose deviation runs from `sigma` - `ramp` to `sigma` + `ramp` across the columns.

    It is then smoothed by a Gaussian, or loses its `cut` half of the DCT; neither is made up for.
    """

    kind: Literal["shaped-noise"] = "shaped-noise"
    sigma: Amount
    ramp: Amount = 0
    smoothing: Amount = 0
    cut: Literal["low-cut", "high-cut"] | None = None

    def apply(self, batch: Array, rng: np.random.Generator) -> Array:
        levels = sample_parameter(self.sigma, batch, rng) + sample_parameter(self.ramp, batch, rng) * np.linspace(
            -1, 1, batch.shape[-1]
        )
        noise = gaussian_blur(
            as_array_like(levels, batch) * white(batch, rng), sample_parameter(self.smoothing, batch, rng)
        )
        return batch + (Masking(mode=self.cut, rate=1).apply(noise, rng) if self.cut else noise)


class Streaks(Degradation):
    """Noise of deviation `sigma` that is independent between rows and has a correlation `length` along them.

    The autocorrelation is exp(-(distance / length) ** exponent). A `length` far above the width gives stripes.
    All channels share the noise.
    """

    kind: Literal["streaks"] = "streaks"
    sigma: Amount
    length: Annotated[ParameterRange, validate_range(0.1, 1e6), AS_GIVEN]
    exponent: Annotated[ParameterRange, validate_range(0.1, 2), AS_GIVEN] = (1, 2)
    vertical: bool = False

    def apply(self, batch: Array, rng: np.random.Generator) -> Array:
        count, _, height, width = (batch.mT if self.vertical else batch).shape
        # Circulant embedding: a period of twice the width keeps the two ends of a row apart.
        distances = width - abs(np.arange(2 * width) - width)
        correlation = np.exp(
            -((distances / sample_parameter(self.length, batch, rng)) ** sample_parameter(self.exponent, batch, rng))
        )
        amplitudes = np.sqrt(np.fft.rfft(correlation).real.clip(0))
        field = np.fft.irfft(np.fft.rfft(rng.standard_normal((count, 1, height, 2 * width))) * amplitudes)[..., :width]
        return batch + as_array_like(
            sample_parameter(self.sigma, batch, rng) * (field.mT if self.vertical else field), batch
        )


class PoissonGaussianNoise(Degradation):
    """gain * Poisson(x / gain) + N(0, sigma^2), whose variance is gain * x + sigma^2."""

    kind: Literal["poisson-gaussian"] = "poisson-gaussian"
    gain: Amount
    sigma: Amount = 0

    def apply(self, batch: Array, rng: np.random.Generator) -> Array:
        gain = sample_parameter(self.gain, batch, rng).clip(1e-12)
        expected = to_numpy(batch).clip(0) / gain
        shot = as_array_like((rng.poisson(expected) - expected) * gain, batch)
        return batch + shot + sample_parameter_like(self.sigma, batch, rng) * white(batch, rng)


class Speckle(Degradation):
    """x + x * N(0, sigma^2)."""

    kind: Literal["speckle"] = "speckle"
    sigma: Amount

    def apply(self, batch: Array, rng: np.random.Generator) -> Array:
        return batch + batch * sample_parameter_like(self.sigma, batch, rng) * white(batch, rng)


class SaltAndPepper(Degradation):
    """A `share` of whole pixels turns white or black, half each."""

    kind: Literal["salt-and-pepper"] = "salt-and-pepper"
    share: Fraction

    def apply(self, batch: Array, rng: np.random.Generator) -> Array:
        share = sample_parameter(self.share, batch, rng)
        lots = rng.random((batch.shape[0], 1, *batch.shape[2:]))
        return array_namespace(batch).where(
            to_device_of(lots < share, batch), as_array_like(lots < share / 2, batch), batch
        )


class RepairedImpulses(Degradation):
    """A `share` of the pixels, or of their single values, is lost and then filled in as restoring fills impulses."""

    kind: Literal["repaired-impulses"] = "repaired-impulses"
    share: Annotated[ParameterRange, validate_range(0, 0.7), AS_GIVEN]
    whole_pixels: bool = True

    def apply(self, batch: Array, rng: np.random.Generator) -> Array:
        images, share = to_numpy(batch).copy(), sample_parameter(self.share, batch, rng)
        lost = rng.random(images[:, :1].shape if self.whole_pixels else images.shape) < share
        for image, mask in zip(images, np.broadcast_to(lost, images.shape), strict=True):
            low, span = float(image.min()), float(np.ptp(image)) or 1
            image[mask] = low + span * inpaint(image, mask, low, span)
        return as_array_like(images, batch)


class CountNoise(Degradation):
    """x + Poisson(rate), the "Poisson" noise of Villar-Corrales et al.; clipping makes it impulse noise."""

    kind: Literal["counts"] = "counts"
    rate: Amount

    def apply(self, batch: Array, rng: np.random.Generator) -> Array:
        return batch + as_array_like(rng.poisson(sample_parameter(self.rate, batch, rng), tuple(batch.shape)), batch)


class CameraNoise(Degradation):
    """Noise after demosaicing and a tone curve: grain shared by the channels, and coarser colour blotches.

    `sigma` is the grain's deviation at mid-grey and `chroma` the blotches' relative to it. The two sizes
    are Gaussian widths in pixels. The deviation follows brightness to the power `slope`.
    """

    kind: Literal["camera-noise"] = "camera-noise"
    sigma: Amount
    grain_size: Amount = (0.3, 1.0)
    chroma: Amount = (0.3, 1.3)
    chroma_size: Amount = (0.5, 2.5)
    slope: Signed = (-0.6, 0.5)

    def apply(self, batch: Array, rng: np.random.Generator) -> Array:
        xp = array_namespace(batch)
        noise = correlated(batch[:, :1], sample_parameter(self.grain_size, batch, rng), rng)
        if batch.shape[1] > 1:
            blotches = correlated(batch, sample_parameter(self.chroma_size, batch, rng), rng)
            blotches = blotches - xp.mean(blotches, axis=1, keepdims=True)
            noise = noise + sample_parameter_like(self.chroma, batch, rng) * blotches
        brightness = (xp.clip(batch, 0, 1) + 0.1) / 0.6  # the 0.1 is the tone curve's linear toe
        level = sample_parameter_like(self.sigma, batch, rng) * brightness ** sample_parameter_like(
            self.slope, batch, rng
        )
        return batch + level * noise
