"""Which planes of a stack share one plan."""

from dataclasses import replace

import numpy as np

from reband.estimation.impulses import find_impulses
from reband.image.channels import ChannelGroup, Plane
from reband.image.intensity import IntensityRange
from reband.image.sampling import sample_patches

PATCH_COUNT = 16


def group_planes(channel_group: ChannelGroup) -> list[ChannelGroup]:
    """A plane with impulses is a channel group of its own, as their rate is its own. All other planes stay together."""
    planes = channel_group.planes()
    if len(planes) == 1:
        return [channel_group]
    has_impulses = {plane: _has_impulses(channel_group, plane) for plane in planes}
    groups = [tuple(plane for plane in planes if not has_impulses[plane])]
    groups += [(plane,) for plane in planes if has_impulses[plane]]
    return [replace(channel_group, plane_indices=group) for group in groups if group]


def _has_impulses(group: ChannelGroup, plane: Plane) -> bool:
    group = replace(group, plane_indices=(plane,))
    values = group.source[plane][:, ::3, ::3]
    intensity_range = IntensityRange(float(np.fmin.reduce(values, axis=None)), float(np.fmax.reduce(values, axis=None)))
    if not -np.inf < intensity_range.low < intensity_range.high < np.inf:
        return False
    patches = sample_patches(group, intensity_range, max_count=PATCH_COUNT)
    return bool(len(patches) and find_impulses(patches[:, patches.shape[1] // 2, None]))
