"""The whole `reband restore` command with an imported DnCNN, against the same weights in plain PyTorch.

Takes the model file. PyTorch is timed on ready tensors, without its start-up or any files.
"""

import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from common import best_times, noisy_photograph
from PIL import Image

from reband.networks import DnCNN
from reband.training import load_network

CASES = [(8, 321, 481), (1, 1080, 1920)]


def compare(model: str, count: int, height: int, width: int, directory: Path) -> None:
    network, runs = DnCNN().eval(), itertools.count()
    network.load_state_dict(load_network(model).state_dict())
    images = [noisy_photograph(height, width, colour=False, seed=seed) for seed in range(count)]
    (directory / "in").mkdir()
    for index, image in enumerate(images):
        Image.fromarray(image).save(directory / "in" / f"{index}.png")
    tensors = [torch.from_numpy(image / 255).float()[None, None] for image in images]

    def command() -> None:
        arguments = ["restore", directory / "in", "-o", directory / str(next(runs)), "--model", model]
        subprocess.run([sys.executable, "-m", "reband", *arguments], check=True, capture_output=True)

    with torch.inference_mode():
        ours, theirs = best_times(command, lambda: [network(tensor) for tensor in tensors], rounds=1)
    print(
        f"{count} of {width}x{height}: reband {ours:.1f} s, PyTorch {theirs:.1f} s, {theirs / ours:.2f} times as fast"
    )


if __name__ == "__main__":
    for case in CASES:
        with tempfile.TemporaryDirectory() as temporary:
            compare(sys.argv[1], *case, Path(temporary))
