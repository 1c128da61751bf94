"""An experiment's results as Markdown and as data, with the published figures beside ours."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from reband.experiments.definition import Measure, Plan, Row
from reband.experiments.runs import Run
from reband.experiments.scoring import MEANINGS

Cell = tuple[str, str]  # the titles of a row and a column


@dataclass
class Results:
    scores: dict[Cell, list[dict[Measure, float]]] = field(default_factory=dict)  # by seed
    runs: dict[Cell, list[Run]] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)

    def values(self, row: str, column: str, measure: Measure) -> np.ndarray:
        return np.array([each[measure] for each in self.scores[row, column]])


def published(plan: Plan, row: str, column: str) -> float:
    """NaN where the paper has none."""
    figures = next(each.published for each in plan.experiment.rows if each.title == row)
    return figures[[each.title for each in plan.experiment.columns].index(column)] if figures else math.nan


def as_data(plan: Plan, results: Results) -> dict[str, Any]:
    cells = [
        {
            "row": row,
            "column": column,
            "published": None if math.isnan(figure := published(plan, row, column)) else figure,
            "scores": scores,
            "runs": [vars(run) | {"checkpoint": run.checkpoint.name} for run in results.runs[row, column]],
        }
        for (row, column), scores in results.scores.items()
    ]
    return {
        "description": plan.experiment.description,
        "budget": _budget(plan),
        "cells": cells,
        "remarks": results.remarks,
    }


def as_markdown(plan: Plan, results: Results) -> str:
    experiment = plan.experiment
    parts = [f"# {_plain(plan.name)}", _plain(experiment.description)]
    if experiment.rows:
        parts.append(_plain(f"Budget: {_budget(plan)} {_data(plan)}"))
        for measure in experiment.measures:
            parts += _measure_tables(plan, results, measure)
    return "\n\n".join([*parts, *map(_plain, results.remarks), *_training_check(results)]) + "\n"


def _measure_tables(plan: Plan, results: Results, measure: Measure) -> list[str]:
    experiment = plan.experiment
    beside = measure == experiment.measures[0] and any(row.published for row in experiment.rows)

    def value(row: Row, column: str) -> str:
        mean = results.values(row.title, column, measure).mean()
        return f"{mean:.2f}" + _bracketed(published(plan, row.title, column) if beside else math.nan, ".2f")

    def gain(row: Row, column: str) -> str:
        gains = results.values(row.title, column, measure) - results.values(str(row.against), column, measure)
        spread = f" ±{gains.std(ddof=1):.2f}" if len(gains) > 1 else ""
        theirs = published(plan, row.title, column) - published(plan, str(row.against), column)
        return f"{gains.mean():+.2f}{spread}" + _bracketed(theirs if beside else math.nan, "+.2f")

    rounding, seeds = " and rounded to 8 bits" * experiment.rounded, ", ".join(map(str, experiment.seeds))
    protocol = f"{MEANINGS[measure]}; results clipped{rounding}; mean of the images' scores; seed {seeds}."
    parts = [protocol + " Published figures are in brackets." * beside, _table(plan, experiment.rows, value)]
    if compared := [row for row in experiment.rows if row.against]:
        spread = ", with the standard deviation over the seeds" * (len(experiment.seeds) > 1)
        parts += [f"Gains{spread}:", _table(plan, compared, gain, lambda row: f"{row.title} over {row.against}")]
    return parts


def _table(
    plan: Plan, rows: list[Row], cell: Callable[[Row, str], str], title: Callable[[Row], str] = lambda row: row.title
) -> str:
    columns = [test.column.title for test in plan.tests()]
    lines = [["", *map(_plain, columns)], ["---"] * (len(columns) + 1)]
    lines += [[_plain(title(row)), *(cell(row, column) for column in columns)] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _training_check(results: Results) -> list[str]:
    runs: dict[Run, Cell] = {}
    for cell, each in results.runs.items():
        runs = dict.fromkeys(each, cell) | runs
    if not runs:
        return []
    gains = {run: run.after - run.before for run in runs if run.after is not None and run.before is not None}
    several = {row for row, _ in runs.values() if len({cell for cell in runs.values() if cell[0] == row}) > 1}
    losing = sorted(
        f"{row}{f' at {column}' * (row in several)} ({gains[run]:+.2f} dB)"
        for run, (row, column) in runs.items()
        if gains.get(run, 1) <= 0
    )
    verdict = f"these do not beat their (bicubically enlarged) input: {_plain(', '.join(losing))}"
    if not losing:
        verdict = f"all beat their (bicubically enlarged) input, by {min(gains.values(), default=0):.2f} dB or more"
    minutes = sum(run.seconds for run in runs) / 60
    return [
        f"{len(runs)} runs, whose last stages took {minutes:.0f} min. "
        f"On held-out crops of the degradation that they trained on, {verdict}."
    ]


def _data(plan: Plan) -> str:
    trained, scored = set(), set()
    for test in plan.tests():
        images = test.images
        limits = images.include * (images.include != ["*"]) + ["held-out images"] * images.held_out
        scored.add(_limited(images.folder, "only", limits) + f" in crops of {images.crop} px" * bool(images.crop))
        for row in (row for row in plan.experiment.rows if row.recipe):
            datasets = plan.recipe(row, test.column, 0).datasets.values()
            trained |= {
                _limited(name, "without", each.exclude)
                for each in datasets
                for name in each.directories or [str(each.synthetic)]
            }
    return f"Trained on {', '.join(sorted(trained)) or 'nothing'}. Scored on {', '.join(sorted(scored))}."


def _limited(directory: str, word: str, limits: list[str]) -> str:
    return directory + f" ({word} {', '.join(limits)})" * bool(limits)


def _budget(plan: Plan) -> str:
    return plan.budget.description + f" Steps times {plan.longer:g}." * (plan.longer != 1)


def _bracketed(figure: float, style: str) -> str:
    return "" if math.isnan(figure) else f" ({figure:{style}})"


def _plain(text: str) -> str:
    return re.sub(r"([\\|<>*_`\[\]&])", r"\\\1", " ".join(text.split()))
