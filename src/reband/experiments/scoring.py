"""PSNR under the papers' protocols."""

from collections.abc import Callable, Iterable

import numpy as np

from reband.errors import RebandError
from reband.experiments.cases import Case
from reband.experiments.definition import Experiment, Measure
from reband.frequency import Masking
from reband.metrics import Protocol, convert_mse_to_psnr

Method = Callable[[np.ndarray], np.ndarray]

MEANINGS: dict[Measure, str] = {
    "psnr": "PSNR over all channels, no border removed",
    "luma": "PSNR of BT.601 luma, without a border of the scale's width",
    "low-band": "PSNR of the error below half the largest DCT radius",
    "high-band": "PSNR of the error above half the largest DCT radius",
}


def result_of(method: Method, case: Case, rounded: bool) -> np.ndarray:
    result = method(case.input).clip(0, 1)
    if result.shape != case.truth.shape or not np.isfinite(result).all():
        raise RebandError(f"{case.name}: the result is not finite, or not of the truth's size")
    return (result * 255).round() / 255 if rounded else result


def score(method: Method, cases: Iterable[Case], experiment: Experiment) -> dict[Measure, float]:
    """The mean of the images' scores, by each measure."""
    scores = []
    for case in cases:
        result, scale = result_of(method, case, experiment.rounded), case.truth.shape[1] // case.input.shape[1]
        errors = (_errors(measure, result, case.truth, scale) for measure in experiment.measures)
        scores.append([convert_mse_to_psnr(np.square(each).mean(dtype=float)) for each in errors])
    return dict(zip(experiment.measures, np.mean(scores, axis=0).tolist(), strict=True))


def _errors(measure: Measure, result: np.ndarray, truth: np.ndarray, scale: int) -> np.ndarray:
    if measure == "psnr":
        return result - truth
    if measure == "luma":
        first, second = (Protocol(luma=True).prepared(each, 1) for each in (result, truth))
        return (first - second)[:, scale:-scale, scale:-scale]
    cut = Masking(mode="high-cut" if measure == "low-band" else "low-cut", rate=1)
    return cut.apply((result - truth)[None], np.random.default_rng(0))
