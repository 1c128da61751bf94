"""The image that a training run leaves: its validation curve, and held-out crops before and after."""

from typing import BinaryIO

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor


def draw_report(
    file: BinaryIO, curve: list[tuple[int, float]], baseline: float | None, crops: dict[str, Tensor]
) -> None:
    count = max(map(len, crops.values()), default=0)
    figure = Figure(figsize=(max(6, 2.2 * len(crops)), 3 + 2.2 * count), layout="constrained")
    grid = figure.add_gridspec(1 + count, max(1, len(crops)), height_ratios=[1.3] + [1] * count)
    axes = figure.add_subplot(grid[0, :], xlabel="Step", ylabel="Validation PSNR, dB")
    axes.plot(*zip(*curve, strict=True), marker="o", label="Trained")
    if baseline is not None:
        axes.axhline(baseline, color="grey", linestyle="--", label="Starting model")
    axes.legend()
    for row in range(count):
        images = {title: each[row].numpy(force=True).transpose(1, 2, 0) for title, each in crops.items()}
        low, high = np.percentile(images["Input"], [0.5, 99.5])
        for column, (title, image) in enumerate(images.items()):
            axes = figure.add_subplot(grid[1 + row, column], xticks=[], yticks=[], title="" if row else title)
            shown = ((image - low) / max(high - low, 1e-6)).clip(0, 1)
            axes.imshow(shown, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    figure.savefig(file, format="png", dpi=110)
