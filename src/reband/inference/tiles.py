"""The tile plan: plain coordinates, apart from running them."""

import math
from dataclasses import dataclass
from itertools import product

from reband.image.channels import Box
from reband.models.worker_slots import WORKER_SLOT_COUNT


@dataclass(frozen=True)
class Tile:
    core: Box  # the part of the image that this tile decides
    window: Box  # the core and the context around it

    def placed(self, scale: int) -> Box:
        """Where the core lies in the upscaled image."""
        rows, columns = (slice(part.start * scale, part.stop * scale) for part in self.core)
        return rows, columns

    def inner(self, scale: int) -> Box:
        """Where the core lies in the upscaled window."""
        rows, columns = (
            slice((part.start - around.start) * scale, (part.stop - around.start) * scale)
            for part, around in zip(self.core, self.window, strict=True)
        )
        return rows, columns


def plan_tiles(height: int, width: int, area: int, margin: int, grid: int) -> list[Tile]:
    """Cover an image with windows of at most about `area` pixels, computing as few twice as can be.

    Cores start on multiples of `grid`, so that every tile meets a strided network in the same phase.
    """
    plans = []
    for across in range(1, 2 + 2 * width // max(grid, math.isqrt(area) - 2 * margin)):
        columns = _split_axis(width, across, margin, grid)
        tallest = area // max(window.stop - window.start for _, window in columns)
        enough = 1 if height <= tallest else math.ceil(height / max(grid, (tallest - 2 * margin) // grid * grid))
        for down in range(max(1, enough - 1), enough + WORKER_SLOT_COUNT):  # the outer windows need only one margin
            rows = _split_axis(height, down, margin, grid)
            oversized = max(window.stop - window.start for _, window in rows) > tallest
            work = math.prod(sum(window.stop - window.start for _, window in cuts) for cuts in (rows, columns))
            if (count := len(rows) * len(columns)) > 1:
                work += work // count * (-count % WORKER_SLOT_COUNT)  # a worker slot stands idle beside an odd one
            plans.append((oversized, work, rows, columns))
    *_, rows, columns = min(plans, key=lambda plan: plan[:2])
    return [Tile((row[0], column[0]), (row[1], column[1])) for row, column in product(rows, columns)]


def plan_tile_around(core: Box, shape: tuple[int, ...], margin: int, grid: int) -> Tile:
    """The tile that decides any box of an image, as the planned ones would."""
    spans = [part.indices(size)[:2] for part, size in zip(core, shape, strict=True)]
    rows, columns = (
        slice(max(0, start // grid * grid - margin), min(size, stop + margin))
        for (start, stop), size in zip(spans, shape, strict=True)
    )
    return Tile((slice(*spans[0]), slice(*spans[1])), (rows, columns))


def _split_axis(size: int, count: int, margin: int, grid: int) -> list[tuple[slice, slice]]:
    step = math.ceil(size / count / grid) * grid
    return [
        (
            slice(start, min(start + step, size)),
            slice(max(0, start - margin), min(start + step + margin, size)),
        )
        for start in range(0, size, step)
    ]
