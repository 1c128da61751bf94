"""Spectra, as in Figures 2 and 3 of the SFM paper."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from reband.errors import RebandError
from reband.estimation.spectra import FREQUENCIES, radial_power
from reband.evaluation.inspection import Inspection, get_middle_plane
from reband.image.channels import ChannelGroup
from reband.io.atomic import atomic_write
from reband.ops.resample import resize

FORMATS = ("png", "svg", "pdf")
AXIS = "Frequency, as a share of the highest"
MOST_ROWS = 8


def plot_spectra(
    path: Path, groups: list[Inspection], pairs: list[tuple[ChannelGroup, ChannelGroup]], overwrite: bool
) -> None:
    """A row for each group: its power and its signal over noise; with a result and a truth, what was restored."""
    if (kind := path.suffix[1:].lower()) not in FORMATS:
        raise RebandError(f"cannot plot to {path}: name a PNG, SVG or PDF file")
    groups, columns = groups[:MOST_ROWS], 4 if pairs else 2
    figure = Figure(figsize=(4.4 * columns, 3.4 * len(groups)), layout="constrained")
    for number, (group, row) in enumerate(
        zip(groups, figure.subplots(len(groups), columns, squeeze=False), strict=True)
    ):
        _plot_noise(group, row[0], row[1])
        if pairs:
            _plot_bands(row[2:], *map(get_middle_plane, (group.group, *pairs[number])))
    with atomic_write(path, overwrite=overwrite) as file:
        figure.savefig(file, format=kind, dpi=110)


def _plot_noise(group: Inspection, powers: Axes, ratios: Axes) -> None:
    power, noise = radial_power(get_middle_plane(group.group)) + 1e-30, group.sigma**2 + 1e-30
    powers.set(title=f"Power: {group.name}", xlabel=AXIS, yscale="log")
    powers.plot(FREQUENCIES, power, label="Image")
    powers.axhline(noise, color="grey", linestyle="--", label="Noise, if it were white")
    powers.legend()
    ratios.set(title="Signal over noise", xlabel=AXIS, ylabel="dB")
    ratios.plot(FREQUENCIES, 10 * np.log10(np.maximum(power / noise - 1, 0.01)))
    ratios.axhline(0, color="grey", linestyle="--")


def _plot_bands(axes: list[Axes], source: np.ndarray, result: np.ndarray, truth: np.ndarray) -> None:
    scale = truth.shape[1] // source.shape[1]
    if result.shape != truth.shape or truth.shape[1:] != (scale * source.shape[1], scale * source.shape[2]):
        raise RebandError("the result and the truth must have one size, a whole multiple of the image's")
    images = {"Input": resize(source.astype(np.float32), scale), "Result": result}
    expected = radial_power(truth) + 1e-30
    axes[0].set(title="Power against the truth", xlabel=AXIS, yscale="log")
    axes[1].set(title="Share of each band that is right", xlabel=AXIS, ylim=(0, 1))
    for label, image in images.items():
        axes[0].plot(FREQUENCIES, radial_power(image) + 1e-30, label=label)
        axes[1].plot(FREQUENCIES, 1 - radial_power(image - truth.astype(float)) / expected, label=label)
    axes[0].plot(FREQUENCIES, expected, color="black", label="Truth")
    for each in axes:
        each.legend()
