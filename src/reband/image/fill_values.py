"""Values that replace the scene's: a zero border around offset data, a mask, or a burnt-in scale bar."""

import math

import numpy as np

from reband.image.channels import ChannelGroup
from reband.image.intensity import TAIL
from reband.image.sampling import spread_planes

SAMPLE_COUNT = 1 << 13  # of each sampled plane
MIN_LEVEL_COUNT = 16  # of the other values; with fewer, the image is a drawing or holds single photons
MIN_GAP_STEPS, MIN_GAP_FRACTION = 4, 0.005  # of the other values' quantization step, and of the range
MIN_PIXEL_COUNT = 16
MIN_PAIRS_PER_PIXEL = 0.9  # of equal neighbours: 2 in a solid region, 1 along a line, 0.7 in the densest impulses


def find_fill_values(group: ChannelGroup, is_upscaled: bool) -> tuple[float, ...]:
    """Zero or an extreme, where it covers connected regions and a gap separates it from the other values.

    A clipped highlight has no such gap, and impulses and photon counts have no such regions. The antialiased edge of
    a region may fall into the gap, unless the channel group `is_upscaled`, which would turn that edge into steps.
    """
    if group.source.shape[-3] > 1 and group.source.itemsize == 1 and not group.is_measurement:
        return ()  # the models train on colour photographs in their full 8-bit range
    sample, candidates = _sample_values(group)
    gaps = {value: gap for value in sorted(candidates) if (gap := _find_gap(sample, value))}
    return tuple(value for value, gap in gaps.items() if _is_fill_value(group, value, gap if is_upscaled else None))


def _sample_values(group: ChannelGroup) -> tuple[np.ndarray, set[float]]:
    """A sorted sample of a few planes, and the values that could be fills there."""
    step, parts, extremes = max(1, math.isqrt(math.prod(group.source.shape[-2:]) // SAMPLE_COUNT)), [], []
    for plane in spread_planes(group, 4):
        values, missing = group.read(plane, (slice(None, None, step),) * 2)
        parts.append(values.ravel() if missing is None else values[~missing])
        extremes += [float(extreme.reduce(group.source[plane], axis=None)) for extreme in (np.fmin, np.fmax)]
    extremes = [value for value in extremes if math.isfinite(value)] or [0]
    sample = np.sort(np.concatenate(parts, dtype=np.float32 if group.source.itemsize <= 2 else np.float64))
    return sample, {min(extremes), max(extremes), max(0.0, min(extremes))} - {*group.no_data_values}


def _find_gap(sample: np.ndarray, value: float) -> tuple[float, float] | None:
    """The interval beside `value` that all but the tail of the other values lie beyond."""
    others = sample[sample != value]
    if np.count_nonzero(steps := np.diff(others)) < MIN_LEVEL_COUNT:
        return None
    low, high = float(others[int(TAIL * len(others))]), float(others[-1 - int(TAIL * len(others))])
    median = float(others[len(others) // 2])
    width = max(MIN_GAP_STEPS * float(steps[steps > 0].min()), abs(MIN_GAP_FRACTION * (median - value)))
    return (value, value + width) if value + width < low else (value - width, value) if value - width > high else None


def _is_fill_value(group: ChannelGroup, value: float, empty_interval: tuple[float, float] | None) -> bool:
    pixel_count = pair_count = 0
    for band, _ in group.bands():
        if empty_interval and ((band > empty_interval[0]) & (band < empty_interval[1])).any():
            return False
        if count := int(np.count_nonzero(mask := band == value)):
            pixel_count += count
            pair_count += int(np.count_nonzero(mask[..., 1:] & mask[..., :-1]))
            pair_count += int(np.count_nonzero(mask[:, 1:] & mask[:, :-1]))
    # The other pixels must be connected too, which single photons on a ground of zeros are not.
    edge_count, other_count = 4 * pixel_count - 2 * pair_count, group.value_count - pixel_count
    is_connected = pair_count >= MIN_PAIRS_PER_PIXEL * pixel_count and edge_count < other_count
    return pixel_count >= MIN_PIXEL_COUNT and is_connected
