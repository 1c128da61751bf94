"""Writing a recipe for a directory: which model to start from, on which samples, and how."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from reband.degrade import Chain, MeasuredNoise
from reband.errors import RebandError
from reband.estimation.noise_spectrum import LENGTH
from reband.inference.plan import RestorationPlan
from reband.inference.settings import Settings
from reband.io.pairing import list_captures
from reband.models import load_model
from reband.models.registry import get_general_model
from reband.training.data.datasets import hold_out, read_images
from reband.training.data.examples import Example, Origin, Split
from reband.training.data.layout import TrainingOptions, detect_dataset_layout
from reband.training.data.reading import Reader, Store
from reband.training.objectives.sampler import UNMET_PEAK
from reband.training.recipe import Recipe, load_recipe

MINUTES = 5
MIN_CROP_SIZE = 32
FEW_FIELDS = 40
SURVEYED = 24  # images that decide the starting model
IMITATED = 8  # images whose noise is imitated


@dataclass(frozen=True)
class TrainingPlan:
    recipe: Recipe
    splits: dict[str, Split]
    summary: str
    idle: bool = False  # there is nothing to learn, so no budget is worth spending


def plan_training(data: Path, options: TrainingOptions, store: Store) -> TrainingPlan:
    reader = Reader(store, options.axes)
    if options.start not in (None, "none") and (own := load_model(str(options.start)).card.scale) > 1:
        options = replace(options, scale=options.scale or own)
    understood = detect_dataset_layout(data, options, reader)
    # One field of a few noisy ones says little about the others, which are what the model is for.
    roomy = all(max(each.capture.shape) >= 4 * LENGTH for scene in understood.scenes for each in scene)
    strips = options.noisy and roomy and len(understood.scenes) < FEW_FIELDS
    split, scale = hold_out(understood.scenes, understood.layout, strips), understood.scale
    clean = understood.layout == "images" and not options.noisy
    noisy = (
        [each for scene in read_images(list_captures(options.like), reader.of_captures()) for each in scene]
        if options.like
        else split.training
    )
    colour = 2 * sum(example.capture.shape[2] == 3 for example in noisy) >= len(noisy)
    noisy = [example for example in noisy if (example.capture.shape[2] == 3) == colour]
    general = get_general_model(colour, min(4, 2 ** (scale - 1)))
    start, baseline = _select_start_and_baseline(options, noisy, scale, general if clean and not options.like else None)
    network = load_model(start or baseline[-1]).card.architecture.model_dump(mode="json")
    network["arguments"] |= {"scale": scale} if scale > 1 else {}
    network["arguments"] |= {} if start else {"gated": True}
    sources = _make_sources(options, noisy, general, scale) if clean else {"yours": {"dataset": "yours"}}
    if scale > 1 and not colour:
        sources = {name: source | {"grey": 1} for name, source in sources.items()}
    teacher = {"teacher": baseline[-1]} if understood.objective["kind"] == "transplant" else {}
    first, last = _select_crop_sizes(split, scale, clean, bool(teacher or options.like))
    rate = understood.rate if start else 0.012
    stage = {
        "network": network,
        "start_from": start,
        "steps": 1000,
        "crop": first,
        "final_crop": last,
        "validation_crops": 96,
        "transpose": not options.like
        and (not options.noisy or (split.layout == "repeats" and not _has_direction(noisy))),
        "sfm": {"mode": "targeted" if scale == 1 else "central", "rate": 0 if options.noisy else 0.03},
        "objective": understood.objective | teacher,
        "optimiser": {"kind": "muon", "rate": rate, "other_rate": rate / 6},
        "sources": sources,
    }
    fields = {
        "description": f"Trained on {understood.found} {understood.method}",
        "minutes": MINUTES,
        "baseline": baseline if start else [],
        "datasets": {"yours": {"folder": ".", "layout": understood.layout, "axes": options.axes}},
        "stages": [stage],
    }
    origin = f"from {start}" if start else "from scratch"
    origin += f", on crops of {last} px to fit the smallest image" if last < 48 // min(scale, 2) else ""
    found, recipe = f"Found {understood.found}", Recipe.model_validate(fields)
    if teacher and start and not any(_is_unmet(each, network) for each in _sample_origins(noisy, SURVEYED)):
        return TrainingPlan(
            recipe, {"yours": split}, f"{found}, whose noise {start} has met; only repeats could teach it more", True
        )
    return TrainingPlan(recipe, {"yours": split}, f"{found}: training {understood.method}, {origin}")


def _select_start_and_baseline(
    options: TrainingOptions, noisy: list[Example], scale: int, general: str | None
) -> tuple[str | None, list[str]]:
    """The baseline is the gate's main choice, or the `general` model where the images do not show what they need."""
    if options.start and options.start != "none":
        return options.start, _select_heaviest_models(Settings(scale, model=options.start), _sample_origins(noisy, 1))
    if general and scale <= 4:
        baseline = [general]
    else:
        baseline = _select_heaviest_models(Settings(scale), _sample_origins(noisy, SURVEYED))
    return None if options.start else baseline[-1], baseline


def _select_heaviest_models(settings: Settings, origins: list[Origin]) -> list[str]:
    """For each blend that restoring would run, the model with most weight over all `origins`, or the general one."""
    plans = [RestorationPlan.of(origin.group, settings) for origin in origins]
    names = []
    for index, blend in enumerate(plans[0].pipeline.blends):
        totals = Counter({get_general_model(plans[0].estimate.colour, blend.scale): 0})
        for plan in plans:
            totals.update(plan.weights[index])
        names.append(totals.most_common(1)[0][0])
    return names


def _is_unmet(origin: Origin, network: dict[str, Any]) -> bool:
    return origin.noise(network["arguments"]["channels"]).peak > UNMET_PEAK


def _make_sources(
    options: TrainingOptions, noisy: list[Example], general: str, scale: int
) -> dict[str, dict[str, Any]]:
    """What is done to clean images: what the general model learnt from, or what the noisy images show."""
    reduce = [{"kind": "bicubic", "factor": scale}] if scale > 1 else []
    if options.like:
        for example in noisy:
            example.check_fits(LENGTH)
        noises: list[MeasuredNoise] = [
            each.noise(noisy[0].capture.shape[2]) for each in _sample_origins(noisy, IMITATED)
        ]
        steps = [[*reduce, _vary_noise_level(noise.model_dump(mode="json"))] for noise in noises]
        return {f"noise-{number}": {"dataset": "yours", "degrade": each} for number, each in enumerate(steps, 1)}
    sources = load_recipe(general).stages[0].sources
    return {
        name: _replace_factors(source.model_dump(mode="json"), scale) | {"dataset": "yours"}
        for name, source in sources.items()
        if source.dataset == "photos" and Chain(steps=source.scene).reduction == 1  # others need larger images
    }


def _replace_factors(fields: Any, scale: int) -> Any:
    """A source's fields, with `scale` as the factor of every downscaling step."""
    if isinstance(fields, list):
        return [_replace_factors(item, scale) for item in fields]
    if not isinstance(fields, dict):
        return fields
    factor = {"factor": scale} if fields.get("kind") in ("bicubic", "area") else {}
    return {key: _replace_factors(value, scale) for key, value in fields.items()} | factor


def _has_direction(noisy: list[Example]) -> bool:
    """Whether the noise is smoother along the rows than down the columns, or the other way round."""
    for origin in _sample_origins(noisy, IMITATED):
        if min(origin.group.source.shape[-2:]) < LENGTH:
            return True
        for spectrum in origin.noise(1).components[0].spectra[:1]:
            down, across = (np.mean(each[:4]) for each in (spectrum.down, spectrum.across))
            if max(down, across) > 2.5 * min(down, across):
                return True
    return False


def _vary_noise_level(noise: dict[str, Any]) -> dict[str, Any]:
    return noise | {"factor": [0.6 * noise["factor"], 1.4 * noise["factor"]]}


def _select_crop_sizes(split: Split, scale: int, clean: bool, measured: bool) -> tuple[int, int]:
    """The first and the last crop, in input pixels."""

    def side(example: Example) -> int:
        return min(example.truth.shape[:2]) // scale if clean or split.paired else min(example.capture.shape[:2])

    smallest = min(split.training + split.validation, key=side)
    least = LENGTH if measured and not clean else MIN_CROP_SIZE if scale == 1 else MIN_CROP_SIZE // 2
    if side(smallest) < least:
        raise RebandError(
            f"{smallest.path}: too small to train on; each side needs {least * scale} px, or twice that if it is alone"
        )
    expected = (LENGTH, LENGTH) if measured else (56, 88) if scale == 1 else (28, 44)
    return min(expected[0], side(smallest) // 8 * 8), min(expected[1], min(map(side, split.training)) // 8 * 8)


def _sample_origins(examples: list[Example], most: int) -> list[Origin]:
    origins = list(dict.fromkeys(example.origin for example in examples if example.origin))
    return [origins[index] for index in np.unique(np.linspace(0, len(origins) - 1, most).round().astype(int))]
