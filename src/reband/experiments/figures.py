"""Figures 1 to 3 of the SFM paper."""

from collections.abc import Iterable

import numpy as np
from matplotlib.figure import Figure

from reband.degrade import Chain, Degradation
from reband.estimation.spectra import FREQUENCIES, radial_power
from reband.evaluation.degrading import parse_step
from reband.experiments.cases import Case
from reband.experiments.definition import Test
from reband.experiments.plots import label, show
from reband.experiments.scoring import Method, result_of
from reband.frequency import Masking
from reband.frequency.masks import Mode
from reband.ops.dct import dct, idct

AXIS = "Frequency, as a share of the highest"
GAP = (0.1, 0.2)  # where the paper's network without SFM leaves a hole
LARGEST_SIDE = 1000
MAGNITUDE_FREQUENCIES = np.arange(1, 125) / 250
TRUTH, BLURRED = "Truth", "Blurred, before subsampling"

Spectra = dict[str, tuple[np.ndarray, np.ndarray]]  # the authors' magnitudes, and the radial power


def masking(image: np.ndarray) -> Figure:
    """Both modes on one image, and how often each zeroes a radius."""
    figure = Figure(figsize=(14, 5.8), layout="constrained")
    modes: tuple[Mode, ...] = ("central", "targeted")
    for mode, axes in zip(modes, figure.subplots(2, 5), strict=True):
        masked = Masking(mode=mode, rate=1).apply(image[None], np.random.default_rng(3))[0]
        show(axes[0], image, "Image")
        show(axes[1], _log_spectrum(image), "Its DCT")
        show(axes[2], _log_spectrum(masked), f"Masked, {mode} mode")
        show(axes[3], masked, "The training sample")
        axes[4].plot(*zeroed_by_radius(mode))
        axes[4].set(xlabel="Radius, as a share of the largest", ylabel="Share of the masks that zero it", ylim=(0, 1))
    return figure


def zeroed_by_radius(mode: Mode, side: int = 64, draws: int = 1000) -> tuple[np.ndarray, np.ndarray]:
    """Counted along the diagonal, where the radius is the index's share of the side."""
    masked = Masking(mode=mode, rate=1).apply(idct(np.ones((draws, 1, side, side))), np.random.default_rng(0))
    return np.arange(side) / side, 1 - dct(masked).mean(axis=(0, 1)).diagonal()


def _log_spectrum(image: np.ndarray) -> np.ndarray:
    return np.log10(np.abs(dct(image)).mean(axis=0, keepdims=True) + 1e-5) / 4 + 1


def mean_spectra(methods: dict[str, Method], cases: Iterable[Case], test: Test) -> Spectra:
    steps = [step for step in map(parse_step, test.degrade) if isinstance(step, Degradation)]
    blur, spectra = Chain.model_validate({"steps": steps}).blurs(), dict[str, list[tuple[np.ndarray, np.ndarray]]]()
    for case in cases:
        images = {TRUTH: case.truth, BLURRED: blur(case.truth, 0)}
        images |= {name: result_of(method, case, rounded=False) for name, method in methods.items()}
        for name, image in images.items():
            spectra.setdefault(name, []).append((magnitudes(255 * image), radial_power(255 * image)))
    return {
        name: (np.mean([first for first, _ in each], axis=0), np.mean([second for _, second in each], axis=0))
        for name, each in spectra.items()
    }


def magnitudes(image: np.ndarray) -> np.ndarray:
    """The authors' "PSD", which is neither radial nor squared: the first five rows of the green channel's DCT."""
    plane = image[len(image) // 2, :LARGEST_SIDE, :LARGEST_SIDE].astype(float)
    values = np.abs(dct(plane[None])[0, :5]).mean(axis=0)
    return np.interp(MAGNITUDE_FREQUENCIES, np.arange(len(values)) / len(values), values)


def gap_depths(spectra: Spectra) -> list[str]:
    inside = (GAP[0] <= MAGNITUDE_FREQUENCIES) & (GAP[1] >= MAGNITUDE_FREQUENCIES)
    shares = {name: (each / spectra[TRUTH][0])[inside] for name, (each, _) in spectra.items() if name != TRUTH}
    listed = "; ".join(f"{name} {each.mean():.3f} (least {each.min():.3f})" for name, each in shares.items())
    return [f"Magnitude from {GAP[0]} to {GAP[1]} of the highest frequency, as a share of the truth's: {listed}."]


def spectral_gap(spectra: Spectra) -> Figure:
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    theirs, radial = figure.subplots(1, 2)
    for name, (magnitude, power) in spectra.items():
        theirs.plot(MAGNITUDE_FREQUENCIES, magnitude, label=label(name))
        radial.plot(FREQUENCIES, power)
    reference = MAGNITUDE_FREQUENCIES**-1.5
    theirs.plot(MAGNITUDE_FREQUENCIES, reference * np.median(spectra[TRUTH][0] / reference), "k:", label="$f^{-1.5}$")
    for axes, title in ((theirs, "Magnitude, as the paper draws it"), (radial, "Radial power")):
        axes.set(title=title, xlabel=AXIS, yscale="log")
        axes.axvspan(*GAP, color="grey", alpha=0.15)
    figure.legend(loc="outside lower center", ncols=6)
    return figure


def signal_to_noise() -> Figure:
    figure = Figure(figsize=(10, 4), layout="constrained")
    powers, ratios = figure.subplots(1, 2)
    powers.plot(FREQUENCIES, FREQUENCIES**-2, "k", label="Signal, $f^{-2}$")
    for variance in (3, 10):
        powers.plot(FREQUENCIES, np.full_like(FREQUENCIES, variance), label=f"Noise of variance {variance}")
        ratios.plot(FREQUENCIES, FREQUENCIES**-2 / variance)
    ratios.axhline(1, color="grey", linestyle="--")
    for axes, title in ((powers, "Power"), (ratios, "Signal over noise")):
        axes.set(title=title, xlabel=AXIS, yscale="log")
    powers.legend()
    return figure
