"""An uploaded file, and what the page shows of it."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from reband.errors import RebandError
from reband.evaluation.inspection import Inspection, name_channel_groups, summarize_inspections
from reband.image.channels import Box, ChannelGroup, Plane
from reband.image.intensity import IntensityRange
from reband.inference.plan import find_intensity_range
from reband.inference.region import RegionRestorer
from reband.inference.selection import resolve_scale
from reband.inference.settings import Settings
from reband.io.exif import read_orientation
from reband.io.limits import Header
from reband.io.storage import read_file
from reband.ops.casting import get_full_scale
from reband.ops.resample import compute_strength_offset
from reband.ui.colours import in_srgb

LARGEST_DECODED = 8 * 2**30  # bytes
PREVIEW_AREA = 1_200_000  # pixels of the result
SLOWNESS = {"bm3d": 4, "ksvd": 4, "epll": 10, "wnnm": 40}
OVERVIEW_SIDE = 1024


def get_preview_area(settings: Settings) -> int:
    """How many pixels of the input can be restored while one waits."""
    slowness = SLOWNESS.get(settings.model or "", 4 if settings.quality == "best" else 1)
    return max(100**2, PREVIEW_AREA // min(8, resolve_scale(settings) ** 2) // slowness)


def _check_limits(headers: list[Header]) -> None:
    if sum(header.byte_count for header in headers) > LARGEST_DECODED:
        raise RebandError(f"its pixels take more than {LARGEST_DECODED >> 30} GB; use reband restore")


@dataclass
class OpenedImage:
    """A decoded upload. Pixels go to the page as 16 bits across each channel group's `ends`."""

    groups: dict[str, ChannelGroup]
    orientation: int
    profile: bytes | None
    _restorers: dict[tuple[int, Settings], RegionRestorer] = field(default_factory=dict)
    _intensity_ranges: dict[int, IntensityRange] = field(default_factory=dict)
    _last: tuple[tuple[int, int, Box, Settings], list[np.ndarray]] | None = None

    @classmethod
    def read(cls, path: Path) -> "OpenedImage":
        images = read_file(path, _check_limits)
        metadata = images[0].metadata
        orientation = read_orientation(metadata.exif)
        return cls(name_channel_groups(images), orientation, metadata.icc)

    def describe(self) -> dict[str, Any]:
        groups = []
        for index, (name, group) in enumerate(self.groups.items()):
            *planes, channels, height, width = group.source.shape
            shape = {"planes": math.prod(planes), "channels": channels, "height": height, "width": width}
            groups.append({"name": name, **shape, "deep": group.source.itemsize > 1, "ends": self.ends(index)})
        return {"layers": groups, "orientation": self.orientation}

    def estimate(self, settings: Settings) -> list[str]:
        return summarize_inspections(
            [Inspection.of(name, group, settings, measure_removed=False) for name, group in self.groups.items()]
        )

    def ends(self, index: int) -> tuple[float, float]:
        group = self._get_group(index)
        if group.source.dtype == np.uint8 or self._profile(index):
            return 0, get_full_scale(group.source.dtype)
        if index not in self._intensity_ranges:
            self._intensity_ranges[index] = find_intensity_range(group)
        low, high = self._intensity_ranges[index].low, self._intensity_ranges[index].high
        return low, high if high > low else low + max(1, abs(low))

    def overview(self, index: int, plane: int) -> np.ndarray:
        source = self._get_group(index).source[self._plane(index, plane)]
        step = math.ceil(max(source.shape[1:]) / OVERVIEW_SIDE)
        return self._encoded(index, source[:, ::step, ::step])

    def region(self, index: int, plane: int, box: Box, settings: Settings) -> list[np.ndarray]:
        """The input, the result and, if it is upscaled, the result at strength 0; the page mixes the others."""
        request, last = (index, plane, box, replace(settings, strength=1.0)), self._last
        if last is None or last[0] != request:
            self._last = last = (request, [self._encoded(index, each) for each in self._restored(*request)])
        return last[1]

    def _restored(self, index: int, plane: int, box: Box, settings: Settings) -> list[np.ndarray]:
        group, at = self._get_group(index), self._plane(index, plane)
        source = group.source[at][:, *box]
        if not 0 < source[0].size <= 1.2 * get_preview_area(settings):
            raise RebandError("the region is empty or too large")
        if (index, settings) not in self._restorers:
            self._restorers[index, settings] = RegionRestorer(group, settings)
        restored, scale = self._restorers[index, settings].restore(at, box), resolve_scale(settings)
        if scale == 1:
            return [source, restored]
        return [source, restored, restored + compute_strength_offset(source, restored, scale)]

    def _encoded(self, index: int, values: np.ndarray) -> np.ndarray:
        planes, profile = self._in_16_bits(index, values), self._profile(index)
        return in_srgb(planes, profile) if profile else planes

    def _profile(self, index: int) -> bytes | None:
        source = self._get_group(index).source
        return self.profile if source.shape[-3] == 3 and source.dtype.kind == "u" else None

    def _in_16_bits(self, index: int, values: np.ndarray) -> np.ndarray:
        low, high = self.ends(index)
        if values.dtype == np.uint8:
            return values * np.uint16(257)
        with np.errstate(over="ignore", invalid="ignore"):
            shares = (
                values.astype(np.float32 if values.itemsize <= 2 or values.dtype == np.float32 else float) - low
            ) * (65535 / (high - low))
        return np.fmin(np.fmax(shares, 0, out=shares), 65535, out=shares).astype(np.uint16)

    def _get_group(self, index: int) -> ChannelGroup:
        if not 0 <= index < len(self.groups):
            raise RebandError("no such channel")
        return list(self.groups.values())[index]

    def _plane(self, index: int, plane: int) -> Plane:
        shape = self._get_group(index).source.shape[:-3]
        if not 0 <= plane < math.prod(shape):
            raise RebandError("no such plane")
        return tuple(map(int, np.unravel_index(plane, shape)))
