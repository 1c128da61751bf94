"""Expected patch log-likelihood (Zoran and Weiss, 2011).

Each round takes every second patch of every second row, in another phase, which is a quarter of the work.
"""

from collections.abc import Iterator

import numpy as np

from reband.classical.mixture import SIDE, bundled_mixture
from reband.classical.patches import Cell, aggregate
from reband.classical.wrapper import Method, each_channel, stabilised

ROUNDS = {1: (0, 0), 4: (1, 1), 8: (0, 1), 16: (1, 0), 32: (0, 0)}  # the prior's weight, and the patches' phase


def epll(noisy: np.ndarray, sigma: float) -> np.ndarray:
    deviation = np.float32(sigma / 255)
    current = noisy = noisy * deviation
    for weight, phase in ROUNDS.items():
        current = (noisy + weight * _likeliest(current, float(deviation) ** 2 / weight, phase)) / (1 + weight)
    return current / deviation


def _likeliest(plane: np.ndarray, noise: float, phase: tuple[int, int]) -> np.ndarray:
    mixture = bundled_mixture()
    choose = mixture.chooser(noise)
    filters = mixture.scaled(mixture.variances / (mixture.variances + noise)).astype(np.float32)

    def estimate(cell: Cell) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        patches = cell.patches(plane)
        means = patches.mean(axis=1, keepdims=True)
        patches -= means
        labels = choose(patches)
        for component in np.unique(labels):
            own = np.flatnonzero(labels == component)
            patches[own] = patches[own] @ filters[component]
        yield patches + means, np.ones(len(patches), np.float32)

    sums, counts = aggregate(estimate, (1, *plane.shape), SIDE, stride=2, phase=phase, size=176)
    return sums[0] / counts[0]


EPLL = Method(stabilised(each_channel(epll)), margin=16)
