"""What a camera does to an image between its sensor and its JPEG."""

from typing import Annotated, Literal, Self

import numpy as np
from array_api_compat import array_namespace
from pydantic import Field

from reband.degrade.base import Amount, Degradation, sample_parameter
from reband.degrade.blur import gaussian_blur
from reband.degrade.noise import CameraNoise, PoissonGaussianNoise
from reband.degrade.raw import RawNoise
from reband.ops.arrays import Array, as_array_like

DETAIL = 1.3  # the Gaussian width that parts fine detail from the rest, in pixels


class ProcessedNoise(Degradation):
    """The `noise` as a camera's own noise reduction and sharpening leave it: blotchy, and strongest along edges."""

    kind: Literal["processed-noise"] = "processed-noise"
    noise: Annotated[RawNoise | CameraNoise | PoissonGaussianNoise, Field(discriminator="kind")]
    smoothing: Amount = (0, 2)
    colour_size: Amount = (0.5, 3.5)
    sharpening: Amount = (0, 1.2)

    def drawn(self, rng: np.random.Generator) -> Self:
        return super().drawn(rng).model_copy(update={"noise": self.noise.drawn(rng)})

    def apply(self, batch: Array, rng: np.random.Generator) -> Array:
        settings = (sample_parameter(span, batch, rng) for span in (self.smoothing, self.colour_size, self.sharpening))
        return batch + _left_of_noise(self.noise(batch, rng), batch, *settings)


def _left_of_noise(
    noisy: Array, clean: Array, smoothing: np.ndarray, colour_size: np.ndarray, sharpening: np.ndarray
) -> Array:
    """The noise that is left when both have their colour blurred, weak detail damped, and all else sharpened."""
    xp, size = array_namespace(clean), np.full(smoothing.shape, DETAIL)
    brightness = xp.concat([xp.mean(each, axis=1, keepdims=True) for each in (noisy, clean)], axis=1)
    noise = brightness[:, :1] - brightness[:, 1:]
    threshold = as_array_like(smoothing, clean) ** 2 * xp.mean(noise**2, axis=(2, 3), keepdims=True) + 1e-12
    detail = brightness - gaussian_blur(brightness, size)
    brightness = brightness - detail * threshold / (gaussian_blur(detail**2, size) + threshold)
    brightness = brightness + as_array_like(sharpening, clean) * (brightness - gaussian_blur(brightness, size))
    return brightness[:, :1] - brightness[:, 1:] + gaussian_blur(noisy - clean - noise, colour_size)
