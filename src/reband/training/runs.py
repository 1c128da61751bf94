"""From a recipe to a model file and its report."""

import math
import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from reband.errors import RebandError
from reband.inference.pipeline import Pipeline
from reband.io.atomic import atomic_write
from reband.io.pairing import REPORT_ENDING
from reband.models import Card, load_model
from reband.training.checkpoint import Checkpoint
from reband.training.data.examples import Split
from reband.training.devices import choose_device, rank, within_memory
from reband.training.export.onnx_graph import export, make_card
from reband.training.recipe import Recipe
from reband.training.report import draw_report
from reband.training.trainer import Report, TrainingResult, fit, get_cache_directory
from reband.training.weights import find_network


@dataclass(frozen=True)
class Result:
    card: Card
    report: Path
    score: float
    baseline_score: float | None  # that of the recipe's baseline, on the same crops

    @property
    def improved(self) -> bool:
        return self.baseline_score is None or self.score > self.baseline_score + 1e-4


def train(
    recipe: Recipe,
    data: Path | dict[str, Split],
    output: Path,
    report: Report = lambda status: None,
    *,
    overwrite: bool = False,
    device: str | None = None,
) -> Result | None:
    """Run the recipe, or what the checkpoint beside `output` leaves of it. Only the first process gets a result."""
    checkpoint_path, report_path = output.with_name(f"{output.name}.checkpoint"), output.with_suffix(REPORT_ENDING)
    models = tuple(map(load_model, recipe.baseline))
    with ExitStack() as stack:
        paths = [] if rank() else [output, report_path]
        files = [stack.enter_context(atomic_write(path, overwrite=overwrite)) for path in paths]
        with within_memory():
            fitted = fit(recipe, data, checkpoint_path, report, choose_device(device))
        if rank():
            return None
        network, objective = fitted.built.image_network().eval(), fitted.objective
        scores, score = objective.scores(), objective.score()
        if not all(map(math.isfinite, scores.values())):
            raise RebandError("the last step made the network's output infinite; lower the rates")
        before = partial(_restore_batch, Pipeline.from_models(models, network.scale)) if models else None
        baseline_score = objective.score(before) if before else None
        draw_report(files[1], [*fitted.curve, (fitted.steps, score)], baseline_score, objective.examples(before))
        result = Result(make_card(fitted.built, recipe, scores=scores), report_path, score, baseline_score)
        if result.improved:
            files[0].write(export(network, result.card))
        else:
            result = _fall_back(recipe, fitted, result, output)
            files[0].write(export(find_network(recipe.baseline[0], {}).image_network(), result.card))
    checkpoint_path.unlink(missing_ok=True)
    shutil.rmtree(get_cache_directory(checkpoint_path), ignore_errors=True)
    return result


def _fall_back(recipe: Recipe, fitted: TrainingResult, result: Result, output: Path) -> Result:
    card = load_model(recipe.baseline[0]).card
    if len(recipe.baseline) > 1 or card.scale != result.card.scale or output.exists():
        raise RebandError(
            f"after {fitted.steps} steps the model ({result.score:.2f} dB) is no better than restoring without it "
            f"({result.baseline_score:.2f} dB); delete the checkpoint and train for longer"
        )
    return Result(card.model_copy(update={"precision": "float32"}), result.report, result.score, result.baseline_score)


def _restore_batch(pipeline: Pipeline, batch: Tensor) -> Tensor:
    restored = np.stack([pipeline(np.ascontiguousarray(each)) for each in batch.numpy(force=True)])
    return torch.from_numpy(restored).to(batch.device)


def export_checkpoint(checkpoint_path: Path, output: Path, *, overwrite: bool = False) -> Card:
    """Write the model file of an unfinished run."""
    checkpoint = Checkpoint.load(checkpoint_path)
    recipe, built = Recipe.stored_in(checkpoint_path, checkpoint.recipe), checkpoint.network(checkpoint.stage)
    card = make_card(built, recipe, checkpoint.stage)
    total = "" if recipe.minutes else f" of {recipe.stages[checkpoint.stage].steps}"
    unfinished = f"stage {checkpoint.stage + 1}, step {checkpoint.step}{total}"
    card = card.model_copy(update={"description": f"{card.description} ({unfinished})".strip()})
    with atomic_write(output, overwrite=overwrite) as file:
        file.write(export(built.image_network(), card))
    return card
