"""Splitting an image into the parts that are restored apart."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from reband.image.image import Image
from reband.image.mosaic import is_bayer_mosaic
from reband.ops.casting import get_full_scale

BAND_PIXELS = 1 << 18

Box = tuple[slice, slice]
Plane = tuple[int, ...]


@dataclass(frozen=True)
class ChannelGroup:
    """One channel, or one RGB triple, through all planes: (plane axes..., sample, Y, X) views."""

    source: np.ndarray
    target: np.ndarray  # has three samples for a source of one where grey is stored as RGB
    role: Literal["image", "alpha"] = "image"
    alpha: np.ndarray | None = None
    premultiplied: bool = False
    opaque: float = 1  # alpha's greatest value
    is_measurement: bool = False
    no_data_values: tuple[float, ...] = ()  # they stay exact, and count as missing
    plane_indices: tuple[Plane, ...] | None = None  # the planes that belong to it, if not all do

    def planes(self) -> Sequence[Plane]:
        return self.plane_indices or tuple(np.ndindex(self.source.shape[:-3]))

    @property
    def value_count(self) -> int:
        return len(self.plane_indices) * math.prod(self.source.shape[-3:]) if self.plane_indices else self.source.size

    def bands(self, plane: Plane | None = None) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        """Read the channel group, or one plane of it, in pieces that are small enough to copy."""
        height, width = self.source.shape[-2:]
        step = max(1, BAND_PIXELS // width)
        for each in self.planes() if plane is None else [plane]:
            for top in range(0, height, step):
                yield self.read(each, (slice(top, top + step), slice(None)))

    def constants(self, plane: Plane) -> dict[int, np.generic]:
        """The samples that have one value all over the plane, with that value."""
        found: dict[int, np.generic] = {}
        varying: set[int] = set()
        for values, missing in self.bands(plane):
            for sample in set(range(len(values))) - varying:
                present = values[sample] if missing is None else values[sample][~missing[sample]]
                if present.size and (present != found.setdefault(sample, present.flat[0])).any():
                    varying.add(sample)
            if len(varying) == len(values):
                break
        return {sample: value for sample, value in found.items() if sample not in varying}

    def read(self, plane: Plane, box: Box) -> tuple[np.ndarray, np.ndarray | None]:
        """The values, and which of them say nothing of the scene (no data, or transparent), if any."""
        values = self.source[plane][:, *box]
        missing = find_no_data(values, self.no_data_values)
        if self.alpha is not None:
            opacity = self.opacity(plane, box)
            missing = np.broadcast_to(missing | ~(opacity > 0), values.shape)
            if self.premultiplied:
                values = (values / np.where(opacity > 0, opacity, 1)).clip(max=_get_max_value(values.dtype))
        return values, np.asarray(missing) if missing.any() else None

    def opacity(self, plane: Plane, box: Box) -> np.ndarray:
        assert self.alpha is not None
        return self.alpha[plane][:, *box] / np.float32(self.opaque)


def find_no_data(values: np.ndarray, no_data_values: tuple[float, ...]) -> np.ndarray | np.bool_:
    mask = ~np.isfinite(values) if values.dtype.kind == "f" else np.False_
    for value in no_data_values:
        mask = mask | (values == value)
    return mask


def _get_max_value(dtype: np.dtype) -> float:
    return np.inf if dtype.kind == "f" else get_full_scale(dtype)


def split_channel_groups(image: Image, result: Image) -> Iterator[ChannelGroup]:
    """The channels, with a raw mosaic as one channel group for each phase of its colour filter."""
    for group in split_channels(image, result):
        period = image.metadata.mosaic_period
        is_single_sample = image.size("S") == 1 and not image.metadata.lossy
        if not period and is_single_sample and is_bayer_mosaic(group.source[(0,) * (group.source.ndim - 2)]):
            period = (2, 2)
        yield from _split_phases(group, period) if period and is_single_sample else [group]


def _split_phases(group: ChannelGroup, period: tuple[int, int]) -> Iterator[ChannelGroup]:
    scale = group.target.shape[-1] // group.source.shape[-1]
    for y, x in np.ndindex(*map(min, period, group.source.shape[-2:])):
        source, target = (array[..., y :: period[0], x :: period[1]] for array in (group.source, group.target))
        # Where the size is no multiple of the period, a phase's upscale can fall short of its target.
        padding = [(0, max(0, -(-target.shape[axis] // scale) - source.shape[axis])) for axis in (-2, -1)]
        if np.any(padding):
            source = np.pad(source, [(0, 0)] * (source.ndim - 2) + padding, mode="edge")
        yield replace(group, source=source, target=target)


def split_channels(image: Image, result: Image) -> Iterator[ChannelGroup]:
    no_data_values, max_value = image.metadata.no_data_values, image.metadata.max_value
    tolerance = 2 if image.metadata.lossy else 0  # a lossy codec brings grey back a level or two off
    for source, target in zip(image.to_canonical_layout(), result.to_canonical_layout(), strict=True):
        alpha = None if image.alpha is None else source[..., image.alpha : image.alpha + 1, :, :]
        # Float alpha ends at 1, unless it was converted from integers and kept their units.
        opaque = 1.0
        if alpha is not None:
            opaque = max(max_value or get_full_scale(alpha.dtype), float(np.fmax.reduce(alpha, axis=None)))
        first = 0
        while first < source.shape[-3]:
            last = 3 if first == 0 and image.colour == "rgb" else first + 1
            part, place = source[..., first:last, :, :], target[..., first:last, :, :]
            if first == image.alpha:
                yield ChannelGroup(part, place, "alpha", opaque=opaque)
            else:
                group = ChannelGroup(part, place, "image", alpha, image.premultiplied, opaque, image.is_measurement)
                group = replace(group, no_data_values=no_data_values)
                yield replace(group, source=part[..., :1, :, :]) if _is_grey(group, tolerance) else group
            first = last


def _is_grey(group: ChannelGroup, tolerance: int) -> bool:
    if group.source.shape[-3] == 1:
        return False
    for values, missing in group.bands():
        red, green, blue = values.astype(np.int32) if tolerance else values
        if tolerance:
            differs = (abs(red - green) > tolerance) | (abs(red - blue) > tolerance)
        else:
            differs = (red != green) | (red != blue)
        if (differs if missing is None else differs & ~missing.all(axis=0)).any():
            return False
    return True
