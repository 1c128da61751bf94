"""Patch extraction, block matching and aggregation, for every method that needs them.

Kernels release the GIL, and an image is shared among threads in cells whose patches fit into the cache.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any, TypeVar, cast

import numba
import numpy as np
from threadpoolctl import ThreadpoolController

from reband.models.runtime import count_usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])
Index = np.uint64  # a signed one could be negative, and that check keeps loops from being vectorised


def kernel(function: Function) -> Function:
    return cast(Function, numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")(function))


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # compiled kernels call its BLAS, which must be loaded to be limited

    return ThreadpoolController()


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    with _blas().limit(limits=1, user_api="blas"), ThreadPoolExecutor(count_usable_cores()) as pool:
        yield from pool.map(work, items)


@dataclass(frozen=True)
class Cell:
    """Some reference patches, and the window that holds all patches within reach of them."""

    window: tuple[slice, slice]
    side: int
    reach: int
    rows: np.ndarray  # the corners of the references, in the window
    columns: np.ndarray

    def corners(self) -> tuple[np.ndarray, np.ndarray]:
        """Those of the patches in play: all of the window's, or without a reach only the references."""
        if not self.reach:
            return self.rows, self.columns
        rows, columns = (np.arange(part.stop - part.start - self.side + 1) for part in self.window)
        return rows, columns

    def patches(self, plane: np.ndarray) -> np.ndarray:
        return extract(plane[self.window], self.side, *self.corners())

    def match(self, plane: np.ndarray, count: int, limit: float = np.inf) -> np.ndarray:
        """For each reference, the numbers of itself and its nearest patches; -1 beyond the mean square `limit`."""
        offsets = np.indices((2 * self.reach + 1,) * 2).reshape(2, -1).T - self.reach
        offsets = offsets[np.square(offsets).sum(axis=1).argsort(kind="stable")]  # likely ones first: fewer insertions
        window, most = np.ascontiguousarray(plane[self.window]), np.float32(min(limit * self.side**2, 1e37))
        return _match(window, self.side, self.rows, self.columns, offsets, count, most)


# Gives, for each channel, the sum of weighted estimates of each patch in play, and the sum of their weights.
Estimate = Callable[[Cell], Iterable[tuple[np.ndarray, np.ndarray]]]


def aggregate(
    estimate: Estimate,
    shape: tuple[int, ...],
    side: int,
    *,
    stride: int = 1,
    phase: tuple[int, int] = (0, 0),
    reach: int = 0,
    size: int = 128,
    taper: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The weighted sums and the weights of the patches' estimates, over an image of `shape`, (C, H, W)."""
    shading = np.ones(side**2, np.float32) if taper is None else np.outer(taper, taper).astype(np.float32).ravel()

    def work(cell: Cell) -> tuple[Cell, np.ndarray]:
        sums = np.zeros((shape[0], 2, *(part.stop - part.start for part in cell.window)), np.float32)
        for pair, (patches, weights) in zip(sums, estimate(cell), strict=True):
            _add_patches(pair[0], pair[1], patches, weights, shading, side, *cell.corners())
        return cell, sums

    spans = [_spans(length, side, stride, first, reach, size) for length, first in zip(shape[1:], phase, strict=True)]
    cells = [Cell((down, across), side, reach, rows, columns) for (down, rows), (across, columns) in product(*spans)]
    total = np.zeros((shape[0], 2, *shape[1:]), np.float32)
    for cell, sums in in_parallel(work, cells):
        total[:, :, *cell.window] += sums
    return total[:, 0], total[:, 1]


def _spans(length: int, side: int, stride: int, first: int, reach: int, size: int) -> list[tuple[slice, np.ndarray]]:
    corners = np.unique([0, *range(first, length - side, stride), length - side])
    spans = []
    for part in np.array_split(corners, min(len(corners), -(-length // size))):
        start = max(0, part[0] - reach)
        spans.append((slice(start, min(length, part[-1] + side + reach)), part - start))
    return spans


def extract(plane: np.ndarray, side: int, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The patches at all pairs of these corners, as (patch, side * side)."""
    return _extract(np.ascontiguousarray(plane, np.float32), side, rows, columns)


@kernel
def _extract(plane: np.ndarray, side: int, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    patches = np.empty((len(rows) * len(columns), side * side), np.float32)
    source, target, width, place = plane.ravel(), patches.ravel(), plane.shape[1], Index(0)
    for row in rows:
        for column in columns:
            for y in range(side):
                start = Index((row + y) * width + column)
                if side == 8:  # a known length is one vector
                    for x in range(8):
                        target[place + Index(x)] = source[start + Index(x)]
                else:
                    for x in range(side):
                        target[place + Index(x)] = source[start + Index(x)]
                place += Index(side)
    return patches


@kernel
def _add_patches(
    sums: np.ndarray,
    cover: np.ndarray,
    patches: np.ndarray,
    weights: np.ndarray,
    shading: np.ndarray,
    side: int,
    rows: np.ndarray,
    columns: np.ndarray,
) -> None:
    for down in range(len(rows)):
        first = down * len(columns)
        for y in range(side):
            line, covered = sums[rows[down] + y], cover[rows[down] + y]
            for x in range(side):
                place, shade = Index(y * side + x), shading[y * side + x]
                for across in range(len(columns)):
                    number, column = Index(first + across), Index(columns[across] + x)
                    line[column] += shade * patches[number, place]
                    covered[column] += shade * weights[number]


@kernel
def _match(
    plane: np.ndarray, side: int, rows: np.ndarray, columns: np.ndarray, offsets: np.ndarray, count: int, limit: Any
) -> np.ndarray:
    height, width = plane.shape
    flat, across = plane.ravel(), width - side + 1
    nearest = np.full((len(rows), len(columns), count), -1, np.int32)
    squares, pairs, sums = np.zeros(width + 4, np.float32), np.zeros(width, np.float32), np.zeros(width, np.float32)
    for down in range(len(rows)):
        row, numbers = rows[down], nearest[down]
        distances, worst = np.full((len(columns), count), limit, np.float32), np.full(len(columns), limit, np.float32)
        for offset in range(len(offsets)):
            dy, dx = offsets[offset, 0], offsets[offset, 1]
            left, right = max(columns[0], -dx), min(columns[-1], across - 1 - dx)
            if not 0 <= row + dy <= height - side or left > right:
                continue
            # Squared differences are summed down the columns, and then along the row, for all references at once.
            length = right - left + side
            _column_squares(flat, row * width + left, dy * width + dx, width, side, length, squares)
            _row_sums(squares, side, length, pairs, sums)
            for reference in range(len(columns)):
                column = columns[reference]
                if column >= left and column <= right and sums[Index(column - left)] < worst[reference]:
                    place, distance = count - 1, sums[Index(column - left)]
                    while place > 0 and distances[reference, Index(place - 1)] > distance:
                        distances[reference, Index(place)] = distances[reference, Index(place - 1)]
                        numbers[reference, Index(place)] = numbers[reference, Index(place - 1)]
                        place -= 1
                    distances[reference, place], numbers[reference, place] = distance, (row + dy) * across + column + dx
                    worst[reference] = distances[reference, count - 1]
    return nearest.reshape(-1, count)


@kernel
def _column_squares(
    flat: np.ndarray, start: int, shift: int, width: int, side: int, length: int, squares: np.ndarray
) -> None:
    squares[:] = 0
    step = Index(width)
    for y in range(0, side - 3, 4):
        here, there = Index(start + y * width), Index(start + shift + y * width)
        for x in range(length):
            a, b = here + Index(x), there + Index(x)
            first, second = flat[a] - flat[b], flat[a + step] - flat[b + step]
            a, b = a + step + step, b + step + step
            third, fourth = flat[a] - flat[b], flat[a + step] - flat[b + step]
            squares[x] += first * first + second * second + third * third + fourth * fourth
    for y in range(side - side % 4, side):
        here, there = Index(start + y * width), Index(start + shift + y * width)
        for x in range(length):
            first = flat[here + Index(x)] - flat[there + Index(x)]
            squares[x] += first * first


@kernel
def _row_sums(squares: np.ndarray, side: int, length: int, fours: np.ndarray, sums: np.ndarray) -> None:
    for x in range(length):
        sums[x] = fours[x] = squares[x] + squares[x + 1] + squares[x + 2] + squares[x + 3]
    for start in range(4, side - 3, 4):
        for x in range(length - side + 1):
            sums[x] += fours[Index(start) + Index(x)]
    for start in range(side - side % 4, side):
        for x in range(length - side + 1):
            sums[x] += squares[Index(start) + Index(x)]
