"""Weighted nuclear norm minimisation (Gu et al., 2014).

References overlap by one pixel, not by the paper's four or more, which is a sixth of the work.
"""

from collections.abc import Iterator

import numpy as np

from reband.classical.patches import Cell, aggregate, kernel
from reband.classical.wrapper import Method, each_channel, stabilised

REACH = 30
FEEDBACK = 0.1
# Up to each noise level: the patch's side, the group's size, the iterations, and the share of the noise left.
SETTINGS = {20: (6, 70, 8, 0.54), 40: (7, 90, 12, 0.56), 60: (8, 120, 14, 0.58), np.inf: (9, 140, 14, 0.58)}


def wnnm(noisy: np.ndarray, sigma: float) -> np.ndarray:
    side, count, iterations, share = next(each for limit, each in SETTINGS.items() if sigma <= limit)
    groups: dict[tuple[int, ...], np.ndarray] = {}

    def estimate(cell: Cell) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        place = (cell.window[0].start + cell.rows[0], cell.window[1].start + cell.columns[0])
        if iteration % 2 == 0:
            groups[place] = cell.match(current, count - 10 * (iteration // 2 + 1))
        removed = cell.patches(np.square(noisy - current))[groups[place][:, 0]].mean(axis=1)
        variances = (share**2 if iteration else 1) * abs(1 - removed)
        yield _shrink_groups(cell.patches(current), groups[place], variances)

    current = noisy
    for iteration in range(iterations):  # noqa: B007
        current = current + FEEDBACK * (noisy - current)
        sums, weights = aggregate(estimate, (1, *noisy.shape), side, stride=side - 1, reach=REACH)
        current = sums[0] / weights[0]
    return current


def _shrink_groups(patches: np.ndarray, groups: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    groups = groups[:, : (groups >= 0).sum(axis=1).min()]  # a tiny image has fewer patches than a group
    members = patches[groups]
    means = members.mean(axis=1, keepdims=True)
    members -= means
    squares, vectors = _eigenvectors(members.mT @ members)
    threshold = (8 * (2 * groups.shape[1]) ** 0.5 * variances)[:, None]
    # A singular value s becomes (s + sqrt(s^2 - threshold)) / 2.
    shares = (squares > threshold) * (1 + np.sqrt((1 - threshold / np.maximum(squares, 1e-9)).clip(0))) / 2
    members = members @ (vectors * shares[:, None] @ vectors.mT) + means
    return _sum_members(members, groups, len(patches))


@kernel
def _eigenvectors(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """NumPy's own works in double precision, which takes half as long again."""
    values, vectors = np.empty(matrices.shape[:2], np.float32), np.empty_like(matrices)
    for number in range(len(matrices)):
        values[number], vectors[number] = np.linalg.eigh(matrices[number])
    return values, vectors


@kernel
def _sum_members(members: np.ndarray, groups: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    sums, weights = np.zeros((count, members.shape[2]), np.float32), np.zeros(count, np.float32)
    for group, member in np.ndindex(groups.shape):
        number = groups[group, member]
        weights[number] += 1
        for place in range(members.shape[2]):
            sums[number, place] += members[group, member, place]
    return sums, weights


WNNM = Method(stabilised(each_channel(wnnm)), margin=40, slowness=3)
