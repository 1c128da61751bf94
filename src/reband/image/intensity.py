"""The range of a channel group's values, taken from the data rather than from their type."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from reband.image.channels import ChannelGroup
from reband.ops.casting import get_full_scale

SAMPLE_SIZE = 1 << 16
TAIL = 0.001  # the share at each end that may be outliers
FENCE = 0.25  # how far beyond the rest they must lie, as a share of its range
FENCE_STEPS = 4  # and in steps between its values, or a pixel with two photons would be one

LonePixels = Literal["few", "hot", "photons"]
GAP = 8  # in ranges of the other values


@dataclass(frozen=True)
class IntensityRange:
    low: float
    high: float
    outliers: bool = False  # some values lie outside; their excess bypasses the network
    clipped: tuple[bool, bool] = (False, False)  # at the low end, at the high end
    isolated_pixels: LonePixels = "few"
    has_counts: bool = False  # of a detector, whose skewed noise the models cannot tell from clipping

    @classmethod
    def of_type(cls, dtype: np.dtype) -> "IntensityRange":
        return cls(0, get_full_scale(dtype))

    @classmethod
    def of_data(cls, group: ChannelGroup, scene_high: float | None = None) -> "IntensityRange":
        """`scene_high` is where the upper tail would start but for many hot pixels."""
        # A stride that shares no factor with common widths, so that it meets every column and colour.
        stride = group.value_count // SAMPLE_SIZE
        stride = 1 if stride < 2 else stride + (1 - stride) % 30
        parts, ends = [], []
        for index, values in enumerate(_iter_valid_values(group)):
            parts.append(values[index % min(stride, values.size) :: stride].astype(np.float64))
            ends += [float(values.min()), float(values.max())]
        if not parts:
            return cls(0, 0)
        sample = np.sort(np.concatenate(parts))
        sample = _remove_far_values(sample)
        skipped = 0 if sample.size < 64 else int(np.ceil(TAIL * sample.size))
        inner = sample[skipped : sample.size - skipped]
        inner_low, inner_high = inner[0], inner[-1] if scene_high is None else np.float64(scene_high)
        reach = FENCE * inner_high - FENCE * inner_low
        if steps := np.count_nonzero(inner[1:] != inner[:-1]):
            reach *= max(1, FENCE_STEPS / (FENCE * steps))
        low, high = min(ends), max(ends)
        if outliers := bool(low < inner_low - reach or high > inner_high + reach):
            low, high = _find_extremes_within(group, inner_low - reach, inner_high + reach)
        inside = sample[(sample >= low) & (sample <= high)]
        clipped = (inside[0] == low and _starts_clipped(inside), inside[-1] == high and _starts_clipped(-inside[::-1]))
        return cls(low, high, outliers, clipped)


def _iter_valid_values(group: ChannelGroup) -> Iterator[np.ndarray]:
    for values, missing in group.bands():
        values = values.ravel("K") if missing is None else values[~missing]
        if values.size:
            yield values


def _remove_far_values(ascending: np.ndarray) -> np.ndarray:
    """Drop what lies beyond a vast gap, however common it is: no-data markers, stuck pixels."""
    distinct = ascending[np.r_[True, ascending[1:] != ascending[:-1]]]
    if (tenth := distinct.size // 10) < 2:
        return ascending
    gaps = np.flatnonzero(np.diff(distinct) / GAP > distinct[-1 - tenth] - distinct[tenth])
    first, last = gaps[gaps < tenth].max(initial=-1) + 1, gaps[gaps >= tenth].min(initial=distinct.size - 1)
    return ascending[ascending.searchsorted(distinct[first]) : ascending.searchsorted(distinct[last], "right")]


def _find_extremes_within(group: ChannelGroup, least: np.float64, most: np.float64) -> tuple[float, float]:
    inside = (values[(values >= least) & (values <= most)] for values in _iter_valid_values(group))
    ends = [float(end) for values in inside if values.size for end in (values.min(), values.max())]
    return min(ends), max(ends)


def _starts_clipped(ascending: np.ndarray) -> bool:
    """Clipping leaves a spike and then a gentle slope. Photon counts have no spike, or keep falling steeply."""
    if np.count_nonzero(np.diff(ascending)) < 8:  # so few levels are counts
        return False
    ends = [0]
    for _ in range(3):
        ends.append(int(ascending.searchsorted(ascending[min(ends[-1], ascending.size - 1)], "right")))
    first, second, third = np.diff(ends).tolist()
    spike = first > max(2 + ascending.size * TAIL / 4, 4 * second)
    return bool(spike and 0.7 * second - third <= 5 * np.sqrt(second + third))
