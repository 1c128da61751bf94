"""Any file that restoring reads, as planes to learn from. What does not fit into memory is kept on disk."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from reband.errors import RebandError, prefix_errors
from reband.image.channels import ChannelGroup, split_channel_groups
from reband.image.image import Image, select_full_images
from reband.inference.plan import RestorationPlan, find_intensity_range
from reband.inference.settings import Settings
from reband.io.storage import read_file
from reband.ops.casting import cast_into, get_full_scale, validate_pixel_type
from reband.training.data.examples import Example, Origin

IN_MEMORY = 2**31  # bytes
SEGMENT = 2**30


class Store:
    """Holds pixels: in memory at first, and then in nameless files under `directory`, which the system pages in."""

    def __init__(self, directory: Path | None = None) -> None:
        self._folder, self._room, self._segment = directory, IN_MEMORY, np.empty(0, np.uint8)

    def keep(self, pixels: np.ndarray) -> np.ndarray:
        self._room -= pixels.nbytes
        if self._room >= 0:
            return pixels
        # Written, not assigned through a map: a full disk is then an error rather than a crash.
        if pixels.nbytes > len(self._segment):
            with tempfile.TemporaryFile(dir=self._folder) as file:
                for _ in range(-(-max(SEGMENT, pixels.nbytes) // 2**20)):
                    file.write(bytes(2**20))
                file.flush()
                self._segment = np.asarray(np.memmap(file, np.uint8))
        kept = self._segment[: pixels.nbytes].view(pixels.dtype).reshape(pixels.shape)
        self._segment = self._segment[pixels.nbytes + -pixels.nbytes % 64 :]
        kept[...] = pixels
        return kept


# Planes that may show one field, as those along a time axis do. A photograph is one series of one.
Series = list[Example]


@dataclass(frozen=True)
class Reader:
    store: Store
    axes: str | None = None
    own_range: bool = True
    repairs: bool = False  # of impulses, as restoring does before its network
    excluded: Sequence[str] = ()

    def of_captures(self) -> "Reader":
        return replace(self, repairs=self.own_range)

    def __call__(self, path: Path) -> list[Series]:
        if any(map(path.match, self.excluded)):
            return []
        with prefix_errors(path):
            whole = select_full_images(read_file(path), self.axes)
            series = [each for image in whole for each in self._series(path, image)]
        if all(is_constant(example) for each in series for example in each):
            raise RebandError(f"{path}: all its pixels are the same, or nearly, so there is nothing to learn from it")
        return series

    def _series(self, path: Path, image: Image) -> list[Series]:
        validate_pixel_type(image.pixels.dtype)
        image = replace(image, pixels=self.store.keep(np.require(image.pixels, requirements="W")))
        time = next((image.plane_axes().index(axis) for axis in "TQI" if axis in image.plane_axes()), None)
        series = []
        for group in (each for each in split_channel_groups(image, image) if each.role == "image"):
            if group.source.dtype.kind == "f" and not all(np.isfinite(band).all() for band, _ in group.bands()):
                raise RebandError("has NaN or infinite pixels")
            origin, unit = (
                Origin(replace(group, alpha=None), find_intensity_range(group)),
                get_full_scale(group.source.dtype),
            )
            if self.repairs:
                _repair(origin.group)
            intensity_range = replace(
                origin.intensity_range, low=origin.intensity_range.low / unit, high=origin.intensity_range.high / unit
            )
            frames = np.moveaxis(group.source, -3, -1)
            frames = frames[..., None, :, :, :] if time is None else np.moveaxis(frames, time, -4)
            for others in np.ndindex(frames.shape[:-4]):
                own = intensity_range if self.own_range else None
                series.append([Example(path, plane, plane, (), own, origin) for plane in frames[others]])
        return series


def _repair(group: ChannelGroup) -> None:
    plan = RestorationPlan.of(group, Settings())
    for plane in group.planes():
        values = group.source[plane].astype(np.result_type(group.source.dtype, np.float32), order="C")
        if plan.repair(values)[1].size:
            cast_into(values, group.target[plane])


def is_constant(example: Example) -> bool:
    if example.intensity_range and example.intensity_range.low == example.intensity_range.high:
        return True
    first = example.capture[0, 0]
    return bool((example.capture[::16] == first).all() and (example.capture == first).all())
