"""What the benchmarks share."""

import time
from collections.abc import Callable

import numpy as np
from skimage import data


def best_times(*jobs: Callable[[], object], rounds: int = 3) -> list[float]:
    """Each job's fastest run. They take turns, so that a busy moment cannot favour one."""
    times = [[] for _ in jobs]
    for _ in range(rounds):
        for job, runs in zip(jobs, times, strict=True):
            start = time.perf_counter()
            job()
            runs.append(time.perf_counter() - start)
    return [min(runs) for runs in times]


def noisy_photograph(height: int, width: int, colour: bool = True, seed: int = 0, sigma: float = 10) -> np.ndarray:
    """An 8-bit photograph, mirrored out to any size, with noise of `sigma` grey levels."""
    clean = data.astronaut() if colour else data.camera()
    padding = [(0, max(0, height - 512)), (0, max(0, width - 512)), (0, 0)][: clean.ndim]
    image = np.pad(clean, padding, mode="symmetric")[:height, :width].copy()
    rng = np.random.default_rng(seed)
    for band in np.array_split(image, 1 + height // 256):
        band[...] = (band + sigma * rng.standard_normal(band.shape, dtype=np.float32)).clip(0, 255)
    return image
