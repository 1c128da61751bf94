"""What a directory holds, and which objective that allows."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reband.errors import RebandError
from reband.inference.settings import Settings
from reband.io.pairing import list_images
from reband.training.data.datasets import Scene, only_repeats, read_captures, read_images, read_pairs
from reband.training.data.reading import Reader


@dataclass(frozen=True)
class TrainingOptions:
    scale: int | None = None
    noisy: bool = False
    like: Path | None = None  # noisy images, whose noise is put on the clean ones
    axes: str | None = None
    start: str | None = None  # a model, or "none"


@dataclass(frozen=True)
class DatasetContents:
    scenes: list[Scene]
    layout: str
    scale: int
    found: str
    objective: dict[str, Any]
    method: str
    rate: float


def detect_dataset_layout(data: Path, options: TrainingOptions, reader: Reader) -> DatasetContents:
    paired = (data / "input").is_dir() and (data / "truth").is_dir()
    if options.like and (options.noisy or paired):
        raise RebandError("--like puts noise on clean images; it cannot go with --noisy or with pairs")
    if options.noisy:
        if (options.scale or 1) > 1:
            raise RebandError("noisy images alone cannot teach enlarging; leave out --scale or --noisy")
        scenes = read_captures(data / "input" if paired else data, reader)
        fields = only_repeats(scenes)
        repeated = [example for field in fields for example in field]
        singles = sum(len(scene) for scene in scenes) - len(repeated)
        if (captures := sum(len(example.repeats) for example in repeated)) >= singles:
            left = f" ({singles} without a repeat left out)" if singles else ""
            found = f"{captures} captures of {_format_count(len(repeated), 'field')}{left}"
            return DatasetContents(
                fields, "repeats", 1, found, {"kind": "noise2noise", "averaged": 7}, "by Noise2Noise", 0.004
            )
        found = _format_count(singles + len(repeated), "single noisy image")
        return DatasetContents(
            scenes, "images", 1, found, {"kind": "transplant"}, "on transplants of their noise", 0.003
        )
    supervised = {"kind": "supervised", "error_floor": 3e-4}
    if paired:
        scenes = read_pairs(data, reader)
        ratios = Counter(len(each.truth) // len(each.capture) for scene in scenes for each in scene)
        scale, found = options.scale or ratios.most_common(1)[0][0], _format_count(ratios.total(), "pair")
        return DatasetContents(
            scenes, "pairs", Settings(scale).scale, found, supervised, f"against their truths at x{scale}", 0.004
        )
    for part, other in (("input", "truth"), ("truth", "input")):
        if (data / part).is_dir():
            raise RebandError(f"{data / part} has no {other} folder beside it; for noisy images alone, pass --noisy")
    scenes, scale = read_images(list_images(data), reader), options.scale or 1
    method = f"at x{scale} on {'the noise of your noisy ones' if options.like else 'synthetic degradations'}"
    return DatasetContents(
        scenes, "images", scale, _format_count(sum(map(len, scenes)), "clean image"), supervised, method, 0.004
    )


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
