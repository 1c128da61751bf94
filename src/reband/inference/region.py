"""Restoring any region of a channel group, with the values that restoring all of it would give there."""

from functools import cache

import numpy as np

from reband.image.channels import Box, ChannelGroup, Plane
from reband.inference.plan import RestorationPlan
from reband.inference.plane_groups import group_planes
from reband.inference.settings import Settings
from reband.inference.tile_restorer import TileRestorer
from reband.inference.tiles import plan_tile_around
from reband.models.worker_slots import acquire_worker_slot


class RegionRestorer:
    """At strength 1. It keeps its plans, so a further region costs only its own pixels."""

    def __init__(self, group: ChannelGroup, settings: Settings) -> None:
        self.subsets = group_planes(group) if settings.repair else [group]
        self.get_plan = cache(lambda index: RestorationPlan.of(self.subsets[index], settings))
        self._get_constants = cache(group.constants)

    def restore(self, plane: Plane, box: Box) -> np.ndarray:
        """(C, H, W) floats in the group's units."""
        plan = self.get_plan(next(index for index, subset in enumerate(self.subsets) if plane in subset.planes()))
        tile = plan_tile_around(box, plan.group.source.shape[-2:], *plan.margin_and_grid)
        with acquire_worker_slot():
            return TileRestorer(plan, 1).values(
                plane, tile, self._get_constants(plane) if plan.pipeline.normalise else {}
            )
