"""The whole `reband restore` command on a 512x512 image, against importing PyTorch."""

import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

from common import best_times, noisy_photograph
from PIL import Image


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        source, runs = Path(directory, "noisy.png"), itertools.count()
        Image.fromarray(noisy_photograph(512, 512)).save(source)

        def python(*arguments: object) -> None:
            subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

        ours, torch = best_times(
            lambda: python("-m", "reband", "restore", source, "-o", Path(directory, f"{next(runs)}.png")),
            lambda: python("-c", "import torch"),
            rounds=7,
        )
    print(f"reband restore {ours:.2f} s, import torch {torch:.2f} s, ratio {ours / torch:.2f}")


if __name__ == "__main__":
    main()
