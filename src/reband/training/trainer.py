"""The one training loop."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

from reband.errors import RebandError
from reband.training.checkpoint import Checkpoint
from reband.training.context import Context
from reband.training.data.datasets import load_dataset
from reband.training.data.examples import Split
from reband.training.data.reading import Store
from reband.training.devices import all_agree, average_over_processes, choose_device, process_group, rank
from reband.training.objectives import Objective
from reband.training.recipe import Recipe
from reband.training.stage_progress import StageProgress
from reband.training.weights import NetworkWithConfig, build, inherit, with_inherited_range

CHECKPOINT_SECONDS = 30
CURVE_POINTS = 8
STEPS_PER_POINT = 200  # at least, so that validating stays a small share of the work


@dataclass(frozen=True)
class Status:
    step: int  # finished in all
    loss: float
    progress: float  # of the whole run


Report = Callable[[Status], None]


@dataclass
class TrainingResult:
    """The last stage."""

    built: NetworkWithConfig
    objective: Objective
    steps: int = 0
    curve: list[tuple[int, float]] = field(default_factory=list)  # steps, and the validation score after them


def load_splits(recipe: Recipe, data: Path, store: Store) -> dict[str, Split]:
    return {name: load_dataset(data, dataset, recipe.normalise, store) for name, dataset in recipe.datasets.items()}


def fit(
    recipe: Recipe,
    data: Path | dict[str, Split],
    checkpoint_path: Path,
    report: Report,
    device: torch.device | None = None,
    *,
    whole: bool = True,
) -> TrainingResult:
    """Train without exporting, from the checkpoint if there is one. A recipe that is not `whole` may end anywhere."""
    device = device or choose_device()
    resumed = Checkpoint.load(checkpoint_path) if checkpoint_path.exists() else None
    if resumed and Recipe.stored_in(checkpoint_path, resumed.recipe) != recipe:
        raise RebandError(f"{checkpoint_path}: belongs to a run with other settings; delete it to start anew")
    networks = _build_networks(recipe, resumed)
    if whole:
        networks[-1].image_network()
    splits = data if isinstance(data, dict) else load_splits(recipe, data, Store(checkpoint_path.parent))
    digest = "".join(split.digest() for name, split in splits.items() if not recipe.datasets[name].synthetic)
    if resumed and resumed.data not in ("", digest):
        raise RebandError(f"{checkpoint_path}: belongs to a run on other images; delete it to start anew")
    contexts, objectives = _start_objectives(recipe, networks, splits, device, get_cache_directory(checkpoint_path))
    shares = np.cumsum([0, *(stage.steps for stage in recipe.stages)]) / sum(stage.steps for stage in recipe.stages)
    steps = resumed.steps_before if resumed else 0
    with process_group(device):
        if not all_agree(steps + resumed.step if resumed else 0, device):
            raise RebandError(f"{checkpoint_path}: differs between the hosts; copy it to all of them")
        for index in range(resumed.stage if resumed else 0, len(recipe.stages)):
            stage, clock, fitted = (
                recipe.stages[index],
                contexts[index].clock,
                TrainingResult(networks[index], objectives[index]),
            )
            if resumed and index == resumed.stage:
                resumed.restore(fitted.objective)
                clock.step, clock.elapsed, fitted.curve = resumed.step, resumed.elapsed, resumed.curve
            else:
                inherit(
                    stage,
                    stage.objective.kind,
                    fitted.built,
                    _named(recipe, networks[:index]),
                    networks[index - 1] if index else None,
                )
            fitted.objective.begin()
            saved_at = time.monotonic()
            while clock.progress < 1:
                loss = _step(contexts[index], fitted, np.random.default_rng([recipe.seed, index, clock.step, rank()]))
                if not math.isfinite(loss):
                    kept = f", and {checkpoint_path} is the last good state" if checkpoint_path.exists() else ""
                    raise RebandError(
                        f"the loss became {loss} at step {steps + clock.step}{kept}; a recipe's rates may be too high"
                    )
                if rank() == 0 and (clock.progress == 1 or time.monotonic() - saved_at > CHECKPOINT_SECONDS):
                    state = Checkpoint.of(recipe, networks[: index + 1], fitted.objective, clock, steps, fitted.curve)
                    replace(state, data=digest).save(checkpoint_path)
                    saved_at = time.monotonic()
                report(Status(steps + clock.step, loss, float(np.interp(clock.progress, [0, 1], shares[index:][:2]))))
            average_over_processes(each for each in fitted.built.module.buffers() if each.is_floating_point())
            fitted.steps = clock.step
            steps += clock.step
    return fitted


def get_cache_directory(checkpoint_path: Path) -> Path:
    return checkpoint_path.with_name(f"{checkpoint_path.name}.cache")


def dry_run(recipe: Recipe, splits: dict[str, Split], device: torch.device) -> None:
    """Refuse what `fit` would refuse before its first step."""
    networks = _build_networks(recipe, None)
    networks[-1].image_network()
    _start_objectives(recipe, networks, splits, device)


def _step(context: Context, fitted: TrainingResult, rng: np.random.Generator) -> float:
    clock, objective, started = context.clock, fitted.objective, time.monotonic()
    last_point = fitted.curve[-1][0] if fitted.curve else 0
    if clock.progress * CURVE_POINTS >= len(fitted.curve) + 1 and clock.step - last_point >= STEPS_PER_POINT:
        context.network.eval()
        fitted.curve += [(clock.step, score)] if math.isfinite(score := objective.score()) else []
    context.network.train()
    for optimiser in objective.optimisers:
        factor = context.stage.schedule.factor(clock.step, clock.steps)
        optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] * factor
    loss = objective.step(clock.step, rng)
    # All processes must see one loss and one time, or they would not stop together.
    shared = torch.tensor([loss, time.monotonic() - started], device=context.device)
    average_over_processes([shared])
    clock.step, clock.elapsed = clock.step + 1, clock.elapsed + shared[1].item()
    return shared[0].item()


def _build_networks(recipe: Recipe, resumed: Checkpoint | None) -> list[NetworkWithConfig]:
    """All stages at once, so that a fault in the last one shows before the first has run for hours."""
    networks: list[NetworkWithConfig] = []
    for index, stage in enumerate(recipe.stages):
        earlier, previous = _named(recipe, networks), networks[-1] if index else None
        torch.manual_seed(recipe.seed + 1000 * index)  # what a stage starts with must not depend on resuming
        if resumed and index <= resumed.stage:
            networks.append(resumed.network(index))
        else:
            networks.append(build(stage.network, earlier))
            networks[-1] = with_inherited_range(stage, networks[-1], earlier, previous)
            inherit(stage, stage.objective.kind, copy.deepcopy(networks[-1]), earlier, previous)
    return networks


def _start_objectives(
    recipe: Recipe,
    networks: list[NetworkWithConfig],
    splits: dict[str, Split],
    device: torch.device,
    cache_directory: Path | None = None,
) -> tuple[list[Context], list[Objective]]:
    contexts: list[Context] = []
    objectives: list[Objective] = []
    planned = sum(stage.steps for stage in recipe.stages)
    for stage, built in zip(recipe.stages, networks, strict=True):
        torch.manual_seed(recipe.seed + 1)
        clock = StageProgress(stage.steps, recipe.minutes and 60 * recipe.minutes * stage.steps / planned)
        named = {context.stage.name: context for context in contexts if context.stage.name}
        network = built.module.to(device)
        contexts.append(
            Context(stage, network, splits, recipe.normalise, named, clock, device, cache_directory, stage.objective)
        )
        objectives.append(stage.objective.start(contexts[-1]))
    return contexts, objectives


def _named(recipe: Recipe, networks: list[NetworkWithConfig]) -> dict[str, NetworkWithConfig]:
    return {stage.name: built for stage, built in zip(recipe.stages, networks, strict=False) if stage.name}
