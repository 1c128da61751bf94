"""Noise like that of a given image."""

from typing import Literal, Self

import numpy as np
from array_api_compat import array_namespace
from pydantic import Field, model_validator

from reband.degrade.base import Amount, Degradation, sample_parameter_like
from reband.degrade.blur import gaussian_blur
from reband.degrade.noise import white
from reband.errors import RebandError
from reband.ops.arrays import Array, as_array_like
from reband.ops.color import OPPONENT
from reband.ops.dct import Dct
from reband.schema import Schema

ALMOST_WHITE = 1.5


class Spectrum(Schema):
    """The power at a frequency is `down` times `across`, each sampled evenly from 0 up to the Nyquist frequency."""

    level: float  # the brightness at which it holds
    down: list[float] = Field(min_length=1)
    across: list[float] = Field(min_length=1)

    def power(self, height: int, width: int) -> np.ndarray:
        down, across = (
            np.interp(np.arange(size) / size, np.arange(len(samples)) / len(samples), samples).clip(0)
            for size, samples in ((height, self.down), (width, self.across))
        )
        return np.outer(down, across)


class NoiseComponent(Schema):
    """The spectra are in units of max(gain * brightness + floor, least), and blend between their levels."""

    gain: float
    floor: float
    least: float = Field(ge=0)
    spectra: list[Spectrum] = Field(min_length=1)

    def drawn(self, brightness: Array, rng: np.random.Generator) -> Array:
        xp, dct, field = array_namespace(brightness), Dct(brightness), white(brightness, rng)
        shaped = [
            dct.inverse(field * as_array_like(each.power(*field.shape[2:]) ** 0.5, field)) for each in self.spectra
        ]
        noise = shaped[0]
        for number, (darker, brighter) in enumerate(zip(self.spectra, self.spectra[1:], strict=False)):
            share = xp.clip((brightness - darker.level) / max(brighter.level - darker.level, 1e-6), 0, 1)
            noise = noise + share * (shaped[number + 1] - shaped[number])
        return noise * xp.sqrt(xp.clip(self.gain * brightness + self.floor, self.least, None))

    def split(self, plane: Array, level: float, rng: np.random.Generator) -> tuple[Array, Array]:
        """The plane with its noise's spectrum cut down to white, and a fresh draw of what was cut off."""
        xp, dct = array_namespace(plane), Dct(plane)
        power = min(self.spectra, key=lambda each: abs(each.level - level)).power(*plane.shape[-2:]) + 1e-6
        variance, kept = max(self.gain * level + self.floor, self.least), np.minimum(power, ALMOST_WHITE)
        coefficients, share = dct.forward(plane), as_array_like(np.sqrt(kept / power), plane)
        # What stands far above the noise is the scene, and stays.
        scene = xp.clip(1 - as_array_like(4 * variance * power, plane) / (coefficients**2 + 1e-12), 0, 1)
        fresh = white(plane, rng) * as_array_like(np.sqrt(variance * (power - kept)), plane)
        return dct.inverse(coefficients * (share + (1 - share) * scene)), dct.inverse(fresh)


class MeasuredNoise(Degradation):
    """Gaussian noise of any spectrum, stripes included: of grey, or of brightness and two colour differences."""

    kind: Literal["measured-noise"] = "measured-noise"
    components: list[NoiseComponent]
    factor: Amount = 1.0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.components) not in (1, 3):
            raise ValueError("expected 1 or 3 components")
        return self

    def field(self, batch: Array, rng: np.random.Generator) -> Array:
        xp = array_namespace(batch)
        if len(self.components) > batch.shape[1]:
            raise RebandError("noise that was measured in colour needs RGB images")
        brightness = gaussian_blur(xp.mean(batch, axis=1, keepdims=True), np.array([1.5]))
        noise = xp.concat([component.drawn(brightness, rng) for component in self.components], axis=1)
        if len(self.components) == 3:
            noise = (as_array_like(OPPONENT.T, noise) @ noise.reshape(len(noise), 3, -1)).reshape(noise.shape)
        return noise * sample_parameter_like(self.factor, batch, rng)

    @property
    def peak(self) -> float:
        """How many times stronger than white noise it is at its worst frequency, at every brightness."""
        return min(max(*each.down, *each.across) for each in self.components[0].spectra)

    def split(self, image: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """As a component's, for one (C, H, W) image."""
        xp, level = array_namespace(image), float(array_namespace(image).mean(image))
        basis = as_array_like(OPPONENT if len(self.components) == 3 else np.eye(len(image)), image)
        planes = (basis @ image.reshape(len(image), -1)).reshape(image.shape)
        parts = [
            self.components[index % len(self.components)].split(each, level, rng) for index, each in enumerate(planes)
        ]
        white_part, fresh = (
            (basis.T @ xp.stack(each).reshape(len(image), -1)).reshape(image.shape) for each in zip(*parts, strict=True)
        )
        return white_part, fresh

    def apply(self, batch: Array, rng: np.random.Generator) -> Array:
        return batch + self.field(batch, rng)
