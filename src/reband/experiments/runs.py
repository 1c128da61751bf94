"""Trained networks, kept by what determines them: runs that begin with the same stages share those."""

import hashlib
import json
import math
import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from reband.inference.pipeline import Pipeline
from reband.io.atomic import atomic_write
from reband.io.pairing import list_images
from reband.metrics import convert_mse_to_psnr
from reband.models import Card
from reband.ops.resample import resize
from reband.training import Recipe
from reband.training.checkpoint import Checkpoint
from reband.training.data.datasets import load_dataset
from reband.training.data.examples import Split
from reband.training.data.reading import Store
from reband.training.export.onnx_graph import make_card
from reband.training.objectives import Objective
from reband.training.objectives.regression import Regression
from reband.training.trainer import Report, dry_run, fit


def key_of(*facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=repr).encode()).hexdigest()[:16]


def write_json(path: Path, content: Any) -> None:
    with atomic_write(path, overwrite=True) as file:
        file.write(json.dumps(content, indent=1).encode())


@dataclass(frozen=True)
class Run:
    checkpoint: Path
    seconds: float  # of its last stage
    # PSNR over held-out crops of the degradation that it trained on.
    before: float | None
    after: float | None


@dataclass
class _Module:
    card: Card
    network: torch.nn.Module
    device: torch.device

    @torch.no_grad()
    def __call__(self, batch: np.ndarray) -> np.ndarray:
        images = torch.tensor(batch, device=self.device).contiguous(memory_format=torch.channels_last)
        return self.network(images).numpy(force=True)


@dataclass
class Runs:
    data: Path
    directory: Path
    device: torch.device
    _splits: dict[str, Split] = field(default_factory=dict)
    _files: dict[str, str] = field(default_factory=dict)

    def files_key(self, directory: str) -> str:
        """Changes with the directory's images, without decoding them."""
        if directory not in self._files:
            paths = list_images(self.data / directory)
            self._files[directory] = key_of([(path.name, zlib.crc32(path.read_bytes())) for path in paths])
        return self._files[directory]

    def path_of(self, recipe: Recipe) -> Path:
        files = [self.files_key(name) for dataset in recipe.datasets.values() for name in dataset.directories]
        name = f"{recipe.stages[-1].network.name}-{key_of(recipe.as_data(), files)}"
        return self.directory / f"{name}.checkpoint"

    def is_finished(self, recipe: Recipe) -> bool:
        return all(self.path_of(recipe).with_suffix(suffix).exists() for suffix in (".checkpoint", ".json"))

    def rehearse(self, recipe: Recipe) -> None:
        if not self.is_finished(recipe):
            dry_run(recipe, self._splits_of(recipe), self.device)

    def train(self, recipe: Recipe, report: Report, whole: bool = True) -> Run:
        path = self.path_of(recipe)
        summary = path.with_suffix(".json")
        if not self.is_finished(recipe):
            if len(recipe.stages) > 1 and not path.exists():
                start = self.train(recipe.model_copy(update={"stages": recipe.stages[:-1]}), report, whole=False)
                replace(Checkpoint.load(start.checkpoint), recipe=recipe.as_data()).save(path)
            fitted = fit(recipe, self._splits_of(recipe), path, report, self.device, whole=whole)
            fitted.built.module.eval()
            write_json(summary, {"seconds": Checkpoint.load(path).elapsed} | _before_and_after(fitted.objective))
        return Run(path, **json.loads(summary.read_bytes()))

    def restorer(self, run: Run) -> Pipeline:
        """Whole images, as stored: no tiles, and none of reband's own normalising."""
        checkpoint = Checkpoint.load(run.checkpoint)
        built = checkpoint.network(checkpoint.stage)
        module = _Module(make_card(built), built.module.to(self.device).eval(), self.device)
        return Pipeline.from_models((module,), module.card.scale)

    @cached_property
    def _store(self) -> Store:
        """One for all data sets, which bounds their memory together."""
        self.directory.mkdir(parents=True, exist_ok=True)
        return Store(self.directory)

    def _splits_of(self, recipe: Recipe) -> dict[str, Split]:
        keys = {name: key_of(dataset, recipe.normalise) for name, dataset in recipe.datasets.items()}
        for name, key in keys.items():
            if key not in self._splits:
                self._splits[key] = load_dataset(self.data, recipe.datasets[name], recipe.normalise, self._store)
        return {name: self._splits[key] for name, key in keys.items()}


@torch.no_grad()
def _before_and_after(objective: Objective) -> dict[str, float | None]:
    if not isinstance(objective, Regression):
        return {"before": None, "after": None}
    errors = []
    for name in objective.sampler.sources:
        for crop, target in zip(*objective.sampler.validation(name), strict=True):
            before = resize(crop.numpy(force=True), objective.sampler.scale)
            after = objective.network(crop[None])[0].numpy(force=True)
            errors.append([np.square(each.clip(0, 1) - target.numpy(force=True)).mean() for each in (before, after)])
    before, after = np.mean(errors, axis=0)
    return {
        "before": convert_mse_to_psnr(before),
        "after": convert_mse_to_psnr(after) if math.isfinite(after) else None,
    }
