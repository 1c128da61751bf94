"""What `reband train` does around a run: choosing the recipe, resuming, and saying what came of it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from reband.classical import CLASSICAL
from reband.errors import RebandError
from reband.io.atomic import validate_output_path
from reband.models import list_bundled_names
from reband.models.model import add_model_suffix
from reband.training.data.layout import TrainingOptions
from reband.training.data.reading import Store
from reband.training.devices import choose_device, rank
from reband.training.planning import TrainingPlan, plan_training
from reband.training.recipe import Recipe, list_bundled_recipes, load_recipe
from reband.training.resuming import resume_bundled_recipe, resume_planned_recipe
from reband.training.runs import Result, train
from reband.training.trainer import Report, Status

LOG_SECONDS = 60
SCORE_CAVEATS = {
    "noise2noise": " against noisy targets, which understates the gain",
    "transplant": " on transplanted noise",
}


@dataclass(frozen=True)
class RunOptions:
    recipe: str | None = None
    minutes: float | None = None
    steps: int | None = None
    seed: int | None = None
    sfm_rate: float | None = None
    device: str | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        if self.minutes is not None and (self.steps or not 0 < self.minutes < 1e6):
            raise RebandError("give either --steps, or --minutes above 0")
        limits = {"steps": (1, 10**12), "seed": (0, 2**63 - 1), "sfm_rate": (0, 1)}
        for name, (low, high) in limits.items():
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                raise RebandError(f"{name} must be from {low} to {high:,}, got {value!r}")


def make_reporter(progress: Callable[[float], object], log: Callable[[str], object]) -> Report:
    """Reports the progress after each step, and logs the loss once a minute."""
    recent: list[tuple[float, Status]] = []

    def report_status(status: Status) -> None:
        progress(status.progress)
        recent.append((time.monotonic(), status))
        seconds, fraction = recent[-1][0] - recent[0][0], status.progress - recent[0][1].progress
        if seconds > LOG_SECONDS and fraction:
            loss, minutes = fmean(entry.loss for _, entry in recent), (1 - status.progress) / fraction * seconds / 60
            if not rank():
                log(f"Step {status.step}, {status.progress:.0%}, loss {loss:.5g}, about {minutes:.0f} min left")
            recent.clear()

    return report_status


def run_training(
    data: Path, output: Path, options: TrainingOptions, run: RunOptions, report: Report, log: Callable[[str], object]
) -> Path:
    """Returns the model's path. Under torchrun, only the first process logs."""
    path = add_model_suffix(output)
    if run.recipe and options != TrainingOptions(start=options.start):
        raise RebandError("a recipe settles --scale, --noisy, --like and --axes itself; leave them out")
    if str(output) in (*list_bundled_names(), *CLASSICAL):
        raise RebandError(f"--model {output} would mean the bundled one; choose another name")
    validate_output_path(path, run.overwrite)
    choose_device(run.device)
    plan = (
        None if run.recipe else plan_training(data, options, Store(next(filter(Path.is_dir, path.absolute().parents))))
    )
    is_idle = bool(plan and plan.idle)
    if plan and is_idle and path.exists():
        raise RebandError(f"{plan.summary}; {path} stays as it is")
    recipe, steps = _select_recipe(plan, options, run, Path(f"{path}.checkpoint"), (lambda _: None) if rank() else log)
    steps, minutes = (1, None) if is_idle else (steps, run.minutes)
    start = options.start if run.recipe else None
    recipe = recipe.adjusted(steps=steps, minutes=minutes, seed=run.seed, sfm_rate=run.sfm_rate, start_from=start)
    if result := train(recipe, plan.splits if plan else data, path, report, overwrite=run.overwrite, device=run.device):
        _log_result(result, recipe, is_idle, log)
        log(f"Wrote {path} and {result.report}")
    return path


def _select_recipe(
    plan: TrainingPlan | None, options: TrainingOptions, run: RunOptions, checkpoint: Path, log: Callable[[str], object]
) -> tuple[Recipe, int | None]:
    """The recipe, and the steps that are still to be applied to it."""
    recipe, steps = plan.recipe if plan else load_recipe(str(run.recipe)), run.steps
    if checkpoint.exists() and plan:
        recipe = resume_planned_recipe(recipe, checkpoint, start_was_named=bool(options.start))
    elif checkpoint.exists() and run.recipe in list_bundled_recipes():
        recipe, steps = resume_bundled_recipe(recipe, checkpoint, steps)
    if plan and recipe == plan.recipe:
        log(plan.summary)
    if checkpoint.exists():
        log(f"Resuming from {checkpoint}")
    return recipe, steps


def _log_result(result: Result, recipe: Recipe, is_idle: bool, log: Callable[[str], object]) -> None:
    if result.baseline_score is None:
        log("Validation PSNR: " + ", ".join(f"{name} {score:.2f}" for name, score in result.card.scores.items()))
    elif not is_idle:
        caveat = SCORE_CAVEATS.get(recipe.stages[-1].objective.kind, "")
        log(f"Validation PSNR{caveat}: {result.baseline_score:.3f} dB before, {result.score:.3f} dB after")
    if not result.improved:
        log(f"Training did not improve on {recipe.baseline[0]}, so the model keeps that one's weights")
