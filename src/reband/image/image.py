"""An image: pixels at their stored type, what their axes mean, and what else its file said."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from reband.errors import RebandError
from reband.image.metadata import Metadata

AXES = "TZCYXSQ"
MAX_UNNAMED_CHANNELS = 8


@dataclass(frozen=True)
class Image:
    """`axes` has a letter a dimension: Y, X, S (a pixel's samples), C (channels); others count planes."""

    pixels: np.ndarray
    axes: str
    colour: Literal["grey", "rgb", "cmyk"] = "grey"  # what the first samples are
    alpha: int | None = None  # the index of that sample
    premultiplied: bool = False
    metadata: Metadata = field(default_factory=Metadata)
    axes_guessed: bool = False  # they tell how an array was stored, and its author may have meant others
    scale_factor: float = 1  # times larger than the image that `metadata` describes

    @classmethod
    def from_array(cls, pixels: np.ndarray, axes: str | None = None) -> Self:
        if pixels.ndim < 2 or pixels.size == 0:
            raise RebandError(f"an image needs a height and a width, got shape {pixels.shape}")
        image = cls(pixels, "Q" * pixels.ndim).with_axes(axes or _infer_axes(pixels.shape))
        if not (axes and image.axes.endswith("S")):
            image.validate_alpha()
        return image

    def has_plausible_alpha(self) -> bool:
        """Also true without alpha."""
        if self.alpha is None or (self.pixels.dtype == np.uint8 and self.axes.endswith("S")):  # as Pillow has RGBA
            return True
        samples = self.to_canonical_layout()
        return _is_alpha_like(samples[(0,) * (samples.ndim - 3)][self.alpha])

    def validate_alpha(self) -> None:
        """Refuse a guess at alpha that the values do not support, since alpha is not denoised."""
        if not self.has_plausible_alpha():
            raise RebandError(
                f"shape {self.pixels.shape} has {self.size('S')} samples, and the last does not look like alpha; "
                f"give axes: {self.axes.replace('S', 'C')} for channels, {self.axes.replace('S', 'T')} for frames, "
                "or axes that end in S if it is alpha"
            )

    def resolve_axes(self, axes: str | None) -> Self:
        """With the axes that the user gave, or else the likeliest."""
        if axes is None:
            if self.axes_guessed:  # tifffile labels the fourth plane of any array alpha
                self.validate_alpha()
            return (
                self.with_axes(_infer_axes(self.pixels.shape)) if self.axes_guessed and "S" not in self.axes else self
            )
        resolved = self.with_axes(axes)
        if not self.axes_guessed and any(resolved.axes.index(axis) != self.axes.index(axis) for axis in "YX"):
            raise RebandError(f"axes '{resolved.axes}' move the rows or columns of a file whose axes are {self.axes}")
        if self.alpha is None and not resolved.axes.endswith("S"):
            resolved.validate_alpha()
        return resolved

    def resolution(self, stored: tuple[float, float]) -> tuple[float, float]:
        """A print's resolution stays when upscaling, and a calibration's pixel shrinks."""
        factor = self.scale_factor if self.metadata.calibrated else 1
        return min(stored[0] * factor, 2**31), min(stored[1] * factor, 2**31)

    def with_axes(self, axes: str) -> Self:
        axes = validate_axes(axes)
        if len(axes) != self.pixels.ndim:
            raise RebandError(f"axes '{axes}' do not match the image's shape, {self.pixels.shape}")
        if "S" in axes and axes.index("S") == self.axes.find("S") and self.colour != "grey":
            return replace(self, axes=axes)
        samples = self.pixels.shape[axes.index("S")] if "S" in axes else 1
        colour: Literal["grey", "rgb"] = "rgb" if samples >= 3 else "grey"
        return replace(self, axes=axes, colour=colour, alpha={2: 1, 4: 3}.get(samples), premultiplied=False)

    def size(self, axis: str) -> int:
        return int(self.pixels.shape[self.axes.index(axis)]) if axis in self.axes else 1

    @property
    def planes(self) -> int:
        return self.pixels.size // (self.size("Y") * self.size("X") * self.size("S"))

    @property
    def is_reduced_copy(self) -> bool:
        return self.metadata.is_reduced_copy

    @property
    def is_measurement(self) -> bool:
        """Whether it is a stack, or its file is OME, ImageJ or calibrated."""
        return self.planes > 1 or self.metadata.calibrated or self.metadata.is_imagej

    def plane_axes(self) -> str:
        return "".join(axis for axis in self._axes_with_channels() if axis not in "CSYX")

    def _axes_with_channels(self) -> str:
        shape, axes = self.pixels.shape, self.axes
        unnamed = [index for index, axis in enumerate(axes) if axis in "QI" and shape[index] > 1]
        if len(unnamed) > 1 and "C" not in axes:
            shortest = min(reversed(unnamed), key=lambda index: shape[index])
            if shape[shortest] <= MAX_UNNAMED_CHANNELS:
                return f"{axes[:shortest]}C{axes[shortest + 1 :]}"
        return axes

    def to_canonical_layout(self) -> np.ndarray:
        """A (channel, plane axes..., sample, Y, X) view of the pixels."""
        pixels, axes = self.pixels, self._axes_with_channels()
        for axis in "CS":
            if axis not in axes:
                pixels, axes = pixels[..., None], axes + axis
        return np.moveaxis(pixels, [axes.index(axis) for axis in "CSYX"], [0, -3, -2, -1])

    def to_single_plane(self) -> np.ndarray:
        """A (Y, X, sample) view of an image that has one plane."""
        if self.planes > 1:
            raise RebandError(f"a stack of {self.planes} planes, where a single image is needed")
        arranged = self.to_canonical_layout()
        return arranged[(0,) * (arranged.ndim - 3)].transpose(1, 2, 0)


def select_full_images(images: list[Image], axes: str | None) -> list[Image]:
    """With their axes resolved, and without thumbnails and pyramid levels unless there is nothing else."""
    resolved = [image.resolve_axes(axes) for image in images]
    return [image for image in resolved if not image.is_reduced_copy] or resolved


def validate_axes(axes: str) -> str:
    axes = axes.strip().upper()
    if set(axes) - set(AXES) or not {"Y", "X"} <= set(axes) or any(axes.count(axis) > 1 for axis in AXES[:-1]):
        raise RebandError(f"axes '{axes}': expected Y, X and any of T, Z, C and S, once each, as in ZCYX")
    return axes


def _is_alpha_like(plane: np.ndarray) -> bool:
    """Constant, or mostly smooth and opaque somewhere. Floats may have kept an integer type's units."""
    peak = float(np.fmax.reduce(plane, axis=None))
    opaque_values = (1, 255, 65535) if plane.dtype.kind == "f" else (2 ** (8 * plane.itemsize) - 1,)
    if peak not in opaque_values:
        return not peak > np.fmin.reduce(plane, axis=None)
    rows = plane[:: 1 + len(plane) // 64].astype(np.float64)
    partial_values = rows[rows < peak]
    span = np.ptp(np.quantile(partial_values, [0.01, 0.99])) if partial_values.size else 0
    with np.errstate(invalid="ignore"):
        bends = abs(np.diff(rows, 2))
    return bool(2 * np.count_nonzero(bends > 2.1 * span / 255) <= bends.size)  # an 8-bit ramp bends by up to 2 steps


def _infer_axes(shape: tuple[int, ...]) -> str:
    if len(shape) > 2 and shape[-1] <= 4:
        return "Q" * (len(shape) - 3) + ("YXC" if shape[-1] == 2 else "YXS")
    if len(shape) > 2 and shape[-1] < min(*shape[-3:-1], 32):
        raise RebandError(f"shape {shape} may have its channels last or first; give axes, such as YXC or ZYX")
    return "Q" * (len(shape) - 2) + "YX"
