"""EPLL's prior: a zero-mean Gaussian mixture over mean-removed 8x8 patches of images in [0, 1]."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from reband.classical.patches import Index, in_parallel, kernel

SIDE = 8
BUNDLED = Path(__file__).with_name("mixture.npz")
CHUNK = 256  # patches whose products fit into the cache
RIDGE = (0.3 / 255) ** 2  # the variance of rounding to 8 bits
_UPPER = np.triu_indices(SIDE**2)


@dataclass(frozen=True)
class Mixture:
    shares: np.ndarray
    variances: np.ndarray  # (component, 64) along...
    axes: np.ndarray  # ...these columns, (component, 64, 64)

    @classmethod
    def of(cls, counts: np.ndarray, moments: np.ndarray) -> Self:
        variances, axes = np.linalg.eigh(moments / counts[:, None, None])
        return cls(counts / counts.sum(), variances.clip(0), axes)

    def save(self, file: BinaryIO) -> None:
        np.savez(file, shares=self.shares, variances=self.variances.astype("f4"), axes=self.axes.astype("f2"))

    def scaled(self, factors: np.ndarray) -> np.ndarray:
        """Each component's matrix that has its axes and these eigenvalues."""
        return self.axes * factors[:, None] @ self.axes.mT

    def chooser(self, noise: float) -> Callable[[np.ndarray], np.ndarray]:
        """What gives each patch's likeliest component under this variance of noise."""
        totals = self.variances + noise
        # All quadratic forms in one product, with the pairs of a patch's pixels as its features.
        forms = (self.scaled(1 / totals) * (2 - np.eye(SIDE**2)))[:, *_UPPER].T.astype(np.float32, order="C")
        constants = (np.log(totals).sum(axis=1) - 2 * np.log(self.shares)).astype(np.float32)

        def choose(patches: np.ndarray) -> np.ndarray:
            chunks = (patches[start : start + CHUNK] for start in range(0, len(patches), CHUNK))
            return np.concatenate([(_pair_products(chunk) @ forms + constants).argmin(axis=1) for chunk in chunks])

        return choose


@cache
def bundled_mixture() -> Mixture:
    with np.load(BUNDLED) as arrays:
        left, _, right = np.linalg.svd(arrays["axes"].astype(float))  # orthogonal again, after half precision
        return Mixture(arrays["shares"], arrays["variances"].astype(float), left @ right)


@kernel
def _pair_products(patches: np.ndarray) -> np.ndarray:
    length = patches.shape[1]
    products = np.empty((len(patches), length * (length + 1) // 2), np.float32)
    for number in range(len(patches)):
        start = Index(0)
        for first in range(length):
            value = patches[number, first]
            for step in range(length - first):
                products[number, start + Index(step)] = value * patches[number, Index(first) + Index(step)]
            start += Index(length - first)
    return products


def fit_mixture(
    planes: list[np.ndarray], components: int = 200, rounds: int = 24, batch: int = 200_000, seed: int = 0
) -> Mixture:
    """Stepwise expectation-maximisation with hard assignments, on fresh patches in all orientations each round."""
    rng = np.random.default_rng(seed)
    counts, moments = np.full(components, 1e-3), np.zeros((components, SIDE**2, SIDE**2))
    for done in range(rounds):
        patches = _random_patches(planes, batch, rng)
        if done:
            parts = np.array_split(patches, -(-len(patches) // 8192))
            labels = np.concatenate(list(in_parallel(Mixture.of(counts, moments).chooser(RIDGE), parts)))
        else:
            labels = _first_labels(patches, components, rng)
        if done < rounds / 2:
            _feed_starved(patches, labels, components, rng)
        memory = 0.85 if done > rounds * 2 / 3 else 0.3  # the last rounds are pooled, to steady the covariances
        counts = memory * counts + np.bincount(labels, minlength=components)
        moments = memory * moments + np.stack(list(in_parallel(partial(_moment, patches, labels), range(components))))
    return Mixture.of(counts, moments)


def _feed_starved(patches: np.ndarray, labels: np.ndarray, components: int, rng: np.random.Generator) -> None:
    """A component with too few patches for a covariance takes half of those of a large, contrasty one."""
    energy = np.bincount(labels, np.linalg.norm(patches, axis=1), components)
    starved = np.flatnonzero(np.bincount(labels, minlength=components) < 3 * SIDE**2)
    for component, donor in zip(starved, energy.argsort()[::-1], strict=False):
        own = np.flatnonzero(labels == donor)
        likeness = abs(patches[own] @ patches[rng.choice(own)])
        labels[own[likeness > np.median(likeness)]] = component


def _moment(patches: np.ndarray, labels: np.ndarray, component: int) -> np.ndarray:
    own = patches[labels == component].astype(float)
    return own.T @ own


def _random_patches(planes: list[np.ndarray], count: int, rng: np.random.Generator) -> np.ndarray:
    parts = []
    for plane in planes:
        turned = np.rot90(plane[:: rng.choice([-1, 1])], int(rng.integers(4)))
        windows = sliding_window_view(turned, (SIDE, SIDE))
        parts.append(windows[*(rng.integers(size, size=-(-count // len(planes))) for size in windows.shape[:2])])
    patches = np.concatenate(parts).reshape(-1, SIDE**2).astype(np.float32)
    return patches - patches.mean(axis=1, keepdims=True)


def _first_labels(patches: np.ndarray, components: int, rng: np.random.Generator) -> np.ndarray:
    """By contrast, and within that by the most similar of a few patches; strong contrast gets most components."""
    ranks = np.square(patches).sum(axis=1).argsort().argsort() / len(patches)
    tiers = (ranks**2 * max(1, components // 25)).astype(int)
    labels = np.empty(len(patches), int)
    for tier, numbers in enumerate(np.array_split(np.arange(components), tiers.max() + 1)):
        own = patches[tiers == tier]
        seeds = rng.choice(own, len(numbers))
        labels[tiers == tier] = numbers[(abs(own @ seeds.T) / (np.linalg.norm(seeds, axis=1) + 1e-9)).argmax(axis=1)]
    return labels
