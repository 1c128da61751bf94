"""Images of any grid: its scores as curves, and its results side by side."""

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from reband.experiments.cases import Case
from reband.experiments.definition import Plan
from reband.experiments.scoring import Method, result_of
from reband.experiments.tables import Results, published
from reband.metrics import convert_mse_to_psnr

CROP = 96  # pixels of the truth
MOST_ACROSS = 10


def label(text: str) -> str:
    """Matplotlib takes what lies between dollar signs for a formula."""
    return text.replace("$", r"\$")


def curves(plan: Plan, results: Results) -> Figure:
    rows, columns = plan.experiment.rows, [test.column.title for test in plan.tests()]
    measure, compared = plan.experiment.measures[0], any(row.against for row in rows)
    figure = Figure(figsize=(8 + 5 * compared, 4.6), layout="constrained")
    axes = figure.subplots(1, 1 + compared, squeeze=False)[0]
    ours = {row.title: np.array([results.values(row.title, at, measure).mean() for at in columns]) for row in rows}
    theirs = {row.title: np.array([published(plan, row.title, at) for at in columns]) for row in rows}
    for number, row in enumerate(rows):
        style = {"color": f"C{number % 10}", "marker": "os"[number // 10 % 2], "markersize": 4}
        for values, line, name in ((ours, "-", label(row.title)), (theirs, ":", None)):
            axes[0].plot(values[row.title], line, label=name, **style)
            if row.against:
                axes[1].plot(values[row.title] - values[row.against], line, **style)
    for each, title in zip(axes, ("PSNR", "Gain over its baseline"), strict=False):
        each.set(title=f"{title}; dotted: published", ylabel="dB")
        each.set_xticks(range(len(columns)), map(label, columns), rotation=30, ha="right")
        each.grid(alpha=0.3)
    figure.legend(loc="outside right upper")
    return figure


def busiest(cases: Iterable[Case]) -> Case:
    """The one with the most detail in its middle."""
    return max(cases, key=lambda case: np.abs(np.diff(_middle(case.truth))).mean())


def side_by_side(strips: dict[str, tuple[Case, dict[str, Method]]]) -> Figure:
    count = 1 + max(len(methods) for _, methods in strips.values())
    lines = -(-count // MOST_ACROSS)
    across = -(-count // lines)
    figure = Figure(figsize=(1.6 * across + 0.3, 1.95 * lines * len(strips)), layout="constrained")
    grid = figure.subplots(lines * len(strips), across, squeeze=False).reshape(len(strips), -1)
    for axes, (title, (case, methods)) in zip(grid, strips.items(), strict=True):
        show(axes[0], _middle(case.truth), "Truth\n")
        axes[0].set_ylabel(label(title))
        for each, (name, method) in zip(axes[1:], methods.items(), strict=False):
            result = result_of(method, case, rounded=False)
            show(
                each,
                _middle(result),
                f"{label(name)}\n{convert_mse_to_psnr(np.square(result - case.truth).mean()):.2f} dB",
            )
        for each in axes[1 + len(methods) :]:
            each.set_axis_off()
    return figure


def show(axes: Axes, image: np.ndarray, title: str) -> None:
    pixels = np.moveaxis(image.clip(0, 1), 0, -1)
    axes.imshow(pixels, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    axes.set(xticks=[], yticks=[])
    axes.set_title(title, fontsize=9)


def _middle(image: np.ndarray) -> np.ndarray:
    top, left = (max(0, size - CROP) // 2 for size in image.shape[1:])
    return image[:, top : top + CROP, left : left + CROP]
