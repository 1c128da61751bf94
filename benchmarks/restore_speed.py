"""`reband.restore` against a DnCNN-17 graph on the same runtime and threads, per input megapixel."""

from functools import partial

import numpy as np
import torch
from common import best_times, noisy_photograph
from torch import nn

import reband
from reband.models.runtime import open_session
from reband.training.export.onnx_graph import to_graph

JOBS = {
    "grey x1": (False, 1, "balanced"),
    "colour x1": (True, 1, "balanced"),
    "colour x2": (True, 2, "balanced"),
    "colour x4": (True, 4, "balanced"),
    "grey fast": (False, 1, "fast"),
    "colour fast": (True, 1, "fast"),
    "x2 fast": (True, 2, "fast"),
    "colour best": (True, 1, "best"),
}
SIZES = [(321, 481), (1080, 1920), (2000, 3000)]


def dncnn_graph() -> bytes:
    """Grey DnCNN-17 with its normalisation folded, as the runtime would fold it. Weights do not affect time."""
    groups = [nn.Conv2d(1, 64, 3, padding=1), nn.ReLU()]
    for _ in range(15):
        groups += [nn.Conv2d(64, 64, 3, padding=1), nn.ReLU()]
    network = nn.Sequential(*groups, nn.Conv2d(64, 1, 3, padding=1))
    return to_graph(network, torch.zeros(2, 1, 32, 48)).SerializeToString()


def main() -> None:
    # DnCNN gets one untiled pass of a ready float array, at a size that suits it.
    plane = np.random.default_rng(0).random((1, 1, 512, 512), dtype=np.float32)
    dncnn = partial(open_session(dncnn_graph()).run, None, {"input": plane})
    print("job         input      s/MP  DnCNN s/MP  times as fast")
    for name, (colour, scale, quality) in JOBS.items():
        for height, width in SIZES:
            job = partial(reband.restore, noisy_photograph(height, width, colour), scale, quality=quality)
            ours, theirs = best_times(job, dncnn, rounds=3 if height * width * scale < 1e7 else 2)
            ours, theirs = ours / (height * width / 1e6), theirs / (plane.size / 1e6)
            print(
                f"{name:11} {f'{width}x{height}':9} {ours:5.2f} {theirs:11.2f} {theirs / ours:14.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
