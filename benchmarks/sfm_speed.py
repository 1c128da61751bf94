"""`reband.SFM` with every sample masked, against a per-image SciPy loop."""

from functools import partial

import numpy as np
import torch
from common import best_times
from scipy.fft import dctn, idctn

import reband


def scipy_loop(batch: np.ndarray, rng: np.random.Generator, tuned: bool) -> np.ndarray:
    """Central mode in single precision. A tuned loop computes the radii once rather than for each image."""
    height, width = batch.shape[-2:]
    result, radii = np.empty_like(batch), None
    for index, image in enumerate(batch):
        if radii is None or not tuned:
            radii = np.hypot(*np.ogrid[:height, :width]) / np.hypot(height, width)
        inner, outer = np.sort(rng.random(2))
        coefficients = dctn(image, axes=(1, 2), norm="ortho") * ((radii <= inner) | (radii >= outer))
        result[index] = idctn(coefficients, axes=(1, 2), norm="ortho")
    return result


def main() -> None:
    sfm, rng = reband.SFM(rate=1, seed=0), np.random.default_rng(0)
    print("batch          array    ms  times as fast as the loop  as the tuned loop")
    for shape in [(128, 1, 64, 64), (16, 3, 192, 192)]:
        batch = rng.random(shape, dtype=np.float32)
        loops = best_times(*(partial(scipy_loop, batch, rng, tuned) for tuned in (False, True)), rounds=40)
        for kind, samples in {"torch": torch.from_numpy(batch), "NumPy": batch}.items():
            (ours,) = best_times(partial(sfm, samples), rounds=40)
            name = "x".join(map(str, shape))
            print(f"{name:14} {kind} {ours * 1e3:5.1f} {loops[0] / ours:26.1f} {loops[1] / ours:18.1f}")


if __name__ == "__main__":
    main()
