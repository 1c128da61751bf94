"""Blurs. Borders are mirrored, repeating the edge pixel."""

from typing import Literal, Self

import numpy as np
from array_api_compat import array_namespace
from pydantic import Field, field_validator

from reband.degrade.base import Amount, Degradation, Signed, sample_parameter
from reband.degrade.jpeg import LUMA
from reband.ops.arrays import Array, apply_separable, as_array_like, take_pixels
from reband.ops.taps import MIN_SIGMA, gaussian_offsets, gaussian_taps, mirror_indices, tap_matrix


def gaussian_blur(batch: Array, sigmas: np.ndarray, radius: int | None = None) -> Array:
    """Blur each sample by its own sigma."""

    def matrices(size: int) -> np.ndarray:
        centres = np.arange(size)[:, None]
        each = [
            tap_matrix(centres + gaussian_offsets(s, radius), gaussian_taps(s, radius), size) for s in sigmas.ravel()
        ]
        return np.stack(each)[:, None]

    return apply_separable(batch, matrices(batch.shape[-2]), matrices(batch.shape[-1]))


def convolve(batch: Array, kernels: np.ndarray) -> Array:
    """Convolve each sample with its own (N, 1, h, w) kernel, whose sides are odd."""
    xp = array_namespace(batch)
    height, width = batch.shape[-2:]
    down, across = kernels.shape[-2] // 2, kernels.shape[-1] // 2
    rows, columns = np.arange(-down, height + down), np.arange(-across, width + across)
    padded = take_pixels(batch, mirror_indices(rows, height), mirror_indices(columns, width))
    plane = {"s": (len(rows), len(columns)), "axes": (-2, -1)}
    product = xp.fft.rfftn(padded, **plane) * xp.fft.rfftn(as_array_like(kernels, batch), **plane)
    return xp.fft.irfftn(product, **plane)[..., 2 * down :, 2 * across :]


class GaussianBlur(Degradation):
    kind: Literal["gaussian-blur"] = "gaussian-blur"
    sigma: Amount
    radius: int | None = Field(None, ge=0)  # else three sigmas

    def apply(self, batch: Array, rng: np.random.Generator) -> Array:
        return gaussian_blur(batch, sample_parameter(self.sigma, batch, rng), self.radius)


def unsharp_mask(batch: Array, amounts: np.ndarray, sigmas: np.ndarray) -> Array:
    return batch + as_array_like(amounts, batch) * (batch - gaussian_blur(batch, sigmas))


class Sharpen(Degradation):
    """An unsharp mask: x + amount * (x - blur(x)), with a Gaussian of width `sigma`."""

    kind: Literal["sharpen"] = "sharpen"
    amount: Amount
    sigma: Amount = (0.5, 1.6)

    def apply(self, batch: Array, rng: np.random.Generator) -> Array:
        return unsharp_mask(batch, sample_parameter(self.amount, batch, rng), sample_parameter(self.sigma, batch, rng))


class ColourBlur(Degradation):
    """Blur the colour and keep the brightness, as a Bayer sensor and chroma subsampling do."""

    kind: Literal["colour-blur"] = "colour-blur"
    sigma: Amount

    def apply(self, batch: Array, rng: np.random.Generator) -> Array:
        xp = array_namespace(batch)
        blurred = gaussian_blur(batch, sample_parameter(self.sigma, batch, rng))
        shares = as_array_like(np.reshape(LUMA if batch.shape[1] == 3 else 1 / batch.shape[1], (-1, 1, 1)), batch)
        return xp.clip(blurred + xp.sum(shares * (batch - blurred), axis=1, keepdims=True), 0, 1)


class AnisotropicBlur(Degradation):
    """A Gaussian whose `along` axis points `angle` degrees clockwise from the horizontal."""

    kind: Literal["anisotropic-blur"] = "anisotropic-blur"
    along: Amount
    across: Amount
    angle: Signed = (0, 180)

    def apply(self, batch: Array, rng: np.random.Generator) -> Array:
        along, across = (sample_parameter(span, batch, rng).clip(MIN_SIGMA) for span in (self.along, self.across))
        angle = np.radians(sample_parameter(self.angle, batch, rng))
        x = gaussian_offsets(max(along.max(), across.max()))
        y = x[:, None]
        u, v = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
        kernels = np.exp(-0.5 * ((u / along) ** 2 + (v / across) ** 2))
        return convolve(batch, kernels / kernels.sum(axis=(-2, -1), keepdims=True))


class KernelBlur(Degradation):
    """Convolve each sample with one of the given kernels, scaled to sum to one."""

    kind: Literal["kernel-blur"] = "kernel-blur"
    kernels: list[list[list[float]]]

    @field_validator("kernels")
    @classmethod
    def _check(cls, kernels: list[list[list[float]]]) -> list[list[list[float]]]:
        pool = np.array(kernels)
        if pool.ndim != 3 or not pool.shape[1] % 2 == pool.shape[2] % 2 == 1:
            raise ValueError("expected kernels of one size, with odd sides")
        if (pool.sum(axis=(1, 2)) <= 0).any():
            raise ValueError("each kernel must have a positive sum")
        return kernels

    def drawn(self, rng: np.random.Generator) -> Self:
        return super().drawn(rng).model_copy(update={"kernels": [self.kernels[rng.integers(len(self.kernels))]]})

    def apply(self, batch: Array, rng: np.random.Generator) -> Array:
        kernels = np.array([[self.kernels[i]] for i in rng.integers(len(self.kernels), size=batch.shape[0])])
        return convolve(batch, kernels / kernels.sum(axis=(-2, -1), keepdims=True))
