"""Recipes as a checkpoint began them: an upgrade may have changed what reband plans, or the recipes that it bundles."""

from pathlib import Path
from typing import Any

from reband.models import list_bundled_names
from reband.training.checkpoint import Checkpoint
from reband.training.recipe import Recipe


def resume_planned_recipe(planned: Recipe, checkpoint_path: Path, start_was_named: bool) -> Recipe:
    """With the starting model that was chosen then, in the shape that it had, and with its degradations."""
    begun, fields = _load_checkpoint_recipe(checkpoint_path), planned.as_data()
    (stage,), then = fields["stages"], begun.as_data()["stages"][0]
    if then["start_from"] != stage["start_from"] and (
        start_was_named or then["start_from"] not in list_bundled_names()
    ):
        return planned
    if _describe_task(then) == _describe_task(stage):
        stage["sources"] = then["sources"]
    stage |= {key: then[key] for key in ("network", "start_from")}
    if "teacher" in stage["objective"] and "teacher" in then["objective"]:
        stage["objective"]["teacher"] = then["objective"]["teacher"]
    return Recipe.model_validate(fields | {"baseline": begun.baseline})


def resume_bundled_recipe(bundled: Recipe, checkpoint_path: Path, steps: int | None) -> tuple[Recipe, int | None]:
    """The checkpoint's own recipe, if it is a version of the `bundled` one, and the `steps` left to apply to it."""
    if (begun := _load_checkpoint_recipe(checkpoint_path)).description != bundled.description:
        return bundled, steps
    # Each stage's share of the steps was rounded, and sharing them again could round differently.
    is_applied = (
        steps and not begun.minutes and 2 * abs(steps - sum(stage.steps for stage in begun.stages)) <= len(begun.stages)
    )
    return begun, None if is_applied else steps


def _describe_task(stage: dict[str, Any]) -> tuple[int, list[Any]]:
    """What the user's options and images decide of a stage's sources: the scale, and the noise measured for --like."""
    steps = (step for source in stage["sources"].values() for step in source["degrade"])
    measured = [step["components"] for step in steps if step["kind"] == "measured-noise"]
    return stage["network"]["arguments"].get("scale", 1), measured


def _load_checkpoint_recipe(checkpoint_path: Path) -> Recipe:
    return Recipe.stored_in(checkpoint_path, Checkpoint.load(checkpoint_path).recipe)
