"""The classical methods against our BM3D, and that against PyPI's `bm3d` if it is installed (it is non-commercial)."""

from functools import partial
from importlib.util import find_spec

import numpy as np
from common import best_times
from skimage import data
from skimage.metrics import peak_signal_noise_ratio

import reband


def main() -> None:
    clean = data.camera()
    image = clean + np.random.default_rng(0).normal(0, 25, clean.shape)
    names = ("bm3d", "pure-let", "ksvd", "epll", "wnnm", "median", "wiener")
    jobs = {name: partial(reband.restore, model=name) for name in names}
    if find_spec("bm3d"):
        from bm3d import bm3d

        jobs["PyPI's bm3d"] = partial(bm3d, sigma_psd=25)
    results = {}

    def run(name: str) -> None:
        results[name] = jobs[name](image)

    for job in jobs.values():
        job(image[:64, :64])  # loads the compiled kernels
    times = best_times(*(partial(run, name) for name in jobs), rounds=2)
    print("method        s/MP  times our BM3D's time     dB")
    for name, seconds in zip(jobs, times, strict=True):
        score = peak_signal_noise_ratio(clean, results[name].clip(0, 255), data_range=255)
        print(f"{name:12} {seconds / clean.size * 1e6:5.2f} {seconds / times[0]:22.2f} {score:6.2f}")


if __name__ == "__main__":
    main()
