"""Restoring an image, tile by tile, so that floats never exist for more than two tiles."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from reband.image.channels import ChannelGroup, split_channel_groups
from reband.image.image import Image
from reband.inference.plan import RestorationPlan
from reband.inference.plane_groups import group_planes
from reband.inference.selection import resolve_scale
from reband.inference.settings import Settings
from reband.inference.tile_restorer import TileRestorer, upscale_alpha
from reband.inference.tiles import plan_tiles
from reband.memory import check_memory
from reband.models.worker_slots import WORKER_SLOT_COUNT, acquire_worker_slot
from reband.ops.casting import validate_pixel_type

Progress = Callable[[float], None]  # called with each increment of the fraction that is done


def restore_image(image: Image, settings: Settings, progress: Progress = lambda increment: None) -> Image:
    validate_pixel_type(stored := image.pixels.dtype)
    scale = resolve_scale(settings)
    resolved = image.resolve_axes(settings.axes)
    shape = [
        size * scale if axis in "YX" else size for axis, size in zip(resolved.axes, resolved.pixels.shape, strict=True)
    ]
    dtype = np.dtype(settings.dtype or stored)
    check_memory(math.prod(shape) * dtype.itemsize, f"a result of shape {tuple(shape)}")
    pixels = np.empty(shape, dtype)
    if scale == 1 and settings.strength == 0:
        pixels[...] = image.pixels
        progress(1)
    else:
        groups = split_channel_groups(resolved, replace(resolved, pixels=pixels))
        size = image.pixels.nbytes + pixels.nbytes
        tasks = [task for group in groups for task in _make_tasks(group, settings, scale, size)]
        _run_tasks(tasks, lambda: progress(1 / len(tasks)))
    return replace(image, pixels=pixels, scale_factor=image.scale_factor * scale)


def _run_tasks(tasks: list[Callable[[], None]], done: Callable[[], None]) -> None:
    def run(task: Callable[[], None]) -> None:
        with acquire_worker_slot():
            task()

    pool = ThreadPoolExecutor(WORKER_SLOT_COUNT)
    try:
        for _ in (pool.map if len(tasks) > 1 else map)(run, tasks):
            done()
    finally:
        pool.shutdown(cancel_futures=True)


def _make_tasks(group: ChannelGroup, settings: Settings, scale: int, image_bytes: int) -> Iterator[Callable[[], None]]:
    height, width = group.source.shape[-2:]
    if group.role == "alpha":
        for plane in group.planes():
            for tile in plan_tiles(height, width, 2_000_000 // scale**2, margin=2, grid=1):
                yield partial(upscale_alpha, group, plane, tile, scale)
        return
    for subset in group_planes(group) if settings.repair else [group]:
        plan = RestorationPlan.of(subset, settings)
        pipeline = plan.pipeline
        divisor = 3 if plan.low_intensity_passes else 1  # each pass holds a result
        area = pipeline.tile_area(image_bytes) // divisor
        tiles = plan_tiles(height, width, area, *plan.margin_and_grid)
        restorer = TileRestorer(plan, settings.strength)
        for plane in subset.planes():
            constants = subset.constants(plane) if pipeline.normalise else {}
            yield from (partial(restorer, plane, tile, constants) for tile in tiles)
