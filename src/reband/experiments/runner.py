"""Training and scoring an experiment's grid. What is finished stays in the output directory, and is not redone."""

import json
import zlib
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from reband.api import restore
from reband.classical import CLASSICAL
from reband.errors import prefix_errors
from reband.experiments import figures, plots
from reband.experiments.cases import cases
from reband.experiments.definition import Measure, Plan, Row, Test
from reband.experiments.runs import Run, Runs, key_of, write_json
from reband.experiments.scoring import Method, score
from reband.experiments.tables import Results, as_data, as_markdown
from reband.inference.selection import resolve_scale
from reband.inference.settings import Settings
from reband.io.atomic import atomic_write
from reband.ops.resample import resize
from reband.training.devices import choose_device, within_memory
from reband.training.trainer import Report

Announce = Callable[[str], Report]  # told of a run that has to be trained; gives what follows its progress


class Runner:
    def __init__(self, data: Path, output: Path, announce: Announce, device: str | None = None) -> None:
        self.data, self.output, self.announce = data, output, announce
        self.runs = Runs(data, output / "runs", choose_device(device))

    def check(self, plan: Plan) -> None:
        """Find what is missing now, not after hours of training."""
        rehearsed = set()
        for test in plan.tests():
            next(cases(self.data, test))
            plan.check_changes(test.column)
            for row in plan.experiment.rows:
                resolve_scale(Settings(model=row.model))
                recipe = row.recipe and plan.recipe(row, test.column, plan.experiment.seeds[-1])
                if recipe and (path := self.runs.path_of(recipe)) not in rehearsed:
                    with prefix_errors(f"{plan.name}, {row.title}"), within_memory():
                        self.runs.rehearse(recipe)
                    rehearsed.add(path)

    def run(self, plan: Plan, directory: Path) -> str:
        """Write the tables and the images into `folder`, and return the tables."""
        experiment, results = plan.experiment, Results()
        for row in experiment.rows:
            for test in plan.tests():
                runs = [self._train(plan, row, test, seed) for seed in plan.seeds(row)]
                results.runs[row.title, test.column.title] = [run for run in runs if run]
                with prefix_errors(f"{plan.name}, {row.title}"), within_memory():
                    results.scores[row.title, test.column.title] = [self._score(plan, row, test, run) for run in runs]
        for name, image in self._pictures(plan, results).items():
            with atomic_write(directory / f"{plan.name}{name}.png", overwrite=True) as file:
                image.savefig(file, format="png", dpi=100)
        text = as_markdown(plan, results)
        with atomic_write(directory / f"{plan.name}.md", overwrite=True) as file:
            file.write(text.encode())
        write_json(directory / f"{plan.name}.json", as_data(plan, results))
        return text

    def _train(self, plan: Plan, row: Row, test: Test, seed: int) -> Run | None:
        if not row.recipe:
            return None
        recipe = plan.recipe(row, test.column, seed)
        title = ", ".join([plan.name, row.title, *[test.column.title] * bool(test.column.changes), f"seed {seed}"])
        finished = self.runs.is_finished(recipe)
        with prefix_errors(title), within_memory():
            return self.runs.train(recipe, (lambda status: None) if finished else self.announce(title))

    def _method(self, row: Row, test: Test, run: Run | None) -> Method:
        if run:
            return self.runs.restorer(run)
        return partial(_restored, row.model, test.scale) if row.model else partial(resize, up=test.scale)

    def _score(self, plan: Plan, row: Row, test: Test, run: Run | None) -> dict[Measure, float]:
        measure = partial(score, cases=cases(self.data, test), experiment=plan.experiment)
        if not run and row.model not in CLASSICAL:  # quick, and a model file may have changed
            return measure(self._method(row, test, run))
        inputs = (test.images, self.runs.files_key(test.images.folder), test.degrade, test.column.averaged, test.scale)
        protocol = (test.channels, plan.experiment.rounded, plan.experiment.measures)
        method = zlib.crc32(run.checkpoint.read_bytes()) if run else row.model
        path = self.runs.directory / f"score-{key_of(method, inputs, protocol, version('reband'))}.json"
        if not path.exists():
            write_json(path, measure(self._method(row, test, run)))
        return json.loads(path.read_bytes())

    def _pictures(self, plan: Plan, results: Results) -> dict[str, Figure]:
        experiment, images = plan.experiment, {}

        def methods(test: Test) -> dict[str, Method]:
            runs = {row.title: results.runs[row.title, test.column.title] for row in experiment.rows}
            return {row.title: self._method(row, test, next(iter(runs[row.title]), None)) for row in experiment.rows}

        if experiment.figure == "masking":
            images[""] = figures.masking(plots.busiest(cases(self.data, plan.tests()[0])).truth)
        elif experiment.figure == "signal-to-noise":
            images[""] = figures.signal_to_noise()
        elif experiment.figure == "spectral-gap":
            last = plan.tests()[-1]
            spectra = figures.mean_spectra(methods(last), cases(self.data, last), last)
            images[""], results.remarks = figures.spectral_gap(spectra), figures.gap_depths(spectra)
        else:
            images[""] = plots.curves(plan, results)
        if shown := [test for test in plan.tests() if test.column.title in experiment.crops]:
            strips = {test.column.title: (plots.busiest(cases(self.data, test)), methods(test)) for test in shown}
            images["-crops"] = plots.side_by_side(strips)
        return images


def _restored(model: str, scale: int, image: np.ndarray) -> np.ndarray:
    return restore(image, scale, model=model, axes="SYX" if len(image) == 3 else "CYX")
