"""BM3D (Dabov et al., 2007). Colour channels share the groups that brightness finds.

Each patch is transformed once, and its estimates are summed before the one inverse, however many groups it joins.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from reband.classical.patches import Cell, Index, aggregate, kernel
from reband.classical.wrapper import Method, stabilised
from reband.ops.dct import dct_matrix

REACH = 19
WIENER_NOISE = np.float32(0.75)  # not 1, as the first stage has already lost some of the signal
HALF = np.float32(0.5**0.5)


@dataclass(frozen=True)
class Stage:
    side: int
    stride: int
    group: int
    limit: float  # of a match's mean square, in 255ths of the range
    threshold: float = 0  # in deviations; the Wiener stage has none


MILD = Stage(8, 3, 16, 3000, 2.7), Stage(8, 3, 32, 400)
STRONG = Stage(8, 4, 32, 25000, 2.8), Stage(11, 6, 32, 3500)


def bior15_matrix() -> np.ndarray:
    """The periodic three-level bior1.5 analysis of 8 samples, with rows of norm 1."""
    taps = np.array([3, -3, -22, 22, 128, 128, 22, -22, -3, 3]) / 128
    smooth: np.ndarray = np.eye(8)
    details: list[np.ndarray] = []
    while len(smooth) > 1:
        details.insert(0, smooth[::2] - smooth[1::2])
        smooth = np.tensordot(taps, [np.roll(smooth, 4 - place, axis=0)[::2] for place in range(len(taps))], 1)
    matrix = np.concatenate([smooth, *details])
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True)


def bm3d(image: np.ndarray, sigma: float) -> np.ndarray:
    hard, wiener = STRONG if sigma > 40 else MILD
    return _filtered(image, _filtered(image, image, hard, sigma), wiener, sigma)


def _filtered(image: np.ndarray, pilot: np.ndarray, stage: Stage, sigma: float) -> np.ndarray:
    matrix = bior15_matrix() if stage.threshold else dct_matrix(stage.side)
    forward, inverse = (np.kron(each, each).T.astype(np.float32) for each in (matrix, np.linalg.inv(matrix)))

    def estimate(cell: Cell) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        groups = cell.match(pilot[0], stage.group, stage.limit * len(image) / sigma**2)
        for plane, guide in zip(image, pilot, strict=True):
            spectra = cell.patches(plane) @ forward
            guides = spectra if stage.threshold else cell.patches(guide) @ forward
            sums, weights = _collaborate(spectra, guides, groups, np.float32(stage.threshold))
            yield np.matmul(sums, inverse, out=spectra), weights

    taper = np.kaiser(stage.side, 2)
    sums, weights = aggregate(
        estimate, image.shape, stage.side, stride=stage.stride, reach=REACH, size=176, taper=taper
    )
    return sums / weights


@kernel
def _collaborate(
    spectra: np.ndarray, guides: np.ndarray, groups: np.ndarray, threshold: np.float32
) -> tuple[np.ndarray, np.ndarray]:
    length = spectra.shape[1]
    sums, weights = np.zeros_like(spectra), np.zeros(len(spectra), np.float32)
    stack, guide = np.empty(groups.shape[1] * length, np.float32), np.empty(groups.shape[1] * length, np.float32)
    for members in groups:
        size = 1
        while 2 * size <= len(members) and members[2 * size - 1] >= 0:
            size *= 2
        _stack_up(spectra, members, size, stack)
        mean, kept = stack[0], np.float32(0)
        if threshold:
            for place in range(size * length):
                share = np.float32(abs(stack[place]) > threshold)
                stack[place] *= share
                kept += share
        else:
            _stack_up(guides, members, size, guide)
            for place in range(size * length):
                energy = guide[place] * guide[place]
                share = energy / (energy + WIENER_NOISE)
                stack[place] *= share
                kept += share * share
        stack[0] = mean  # zero is no special level here
        gap = size // 2
        while gap:
            _butterflies(stack, size, gap, length)
            gap //= 2
        weight = np.float32(1) / max(kept, np.float32(1))
        for member in range(size):
            number, start = Index(members[member]), Index(member * length)
            weights[number] += weight
            for place in range(length):
                sums[number, place] += weight * stack[start + Index(place)]
    return sums, weights


@kernel
def _stack_up(spectra: np.ndarray, members: np.ndarray, size: int, stack: np.ndarray) -> None:
    """The members' spectra, Haar-transformed across the group."""
    length = spectra.shape[1]
    for member in range(size):
        number, start = Index(members[member]), Index(member * length)
        for place in range(length):
            stack[start + Index(place)] = spectra[number, place]
    gap = 1
    while gap < size:
        _butterflies(stack, size, gap, length)
        gap *= 2


@kernel
def _butterflies(stack: np.ndarray, size: int, gap: int, length: int) -> None:
    """One level of the Haar transform, in place; it is its own inverse."""
    for member in range(0, size, 2 * gap):
        first, second = Index(member * length), Index((member + gap) * length)
        for place in range(length):
            a, b = stack[first + Index(place)], stack[second + Index(place)]
            stack[first + Index(place)], stack[second + Index(place)] = (a + b) * HALF, (a - b) * HALF


BM3D = Method(stabilised(bm3d), margin=32)
