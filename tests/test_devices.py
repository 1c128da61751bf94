"""Training on a device that is not the CPU. PyTorch's `meta` refuses mixed devices as a GPU does."""

from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from reband.training import Recipe, load_recipe, optimisers, trainer
from reband.training.data.layout import TrainingOptions
from reband.training.data.reading import Store
from reband.training.objectives import sampler
from reband.training.planning import plan_training

aten = torch.ops.aten


class Readable(TorchDispatchMode):
    """Meta tensors hold no values, so reading one gives a stand-in."""

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        options, first = options or {}, arguments[0] if arguments else None
        if isinstance(first, torch.Tensor) and first.is_meta:
            if function is aten._local_scalar_dense.default:
                return 1.0 if first.is_floating_point() else 1
            if function is aten._to_copy.default and options.get("device") == torch.device("cpu"):
                return torch.ones(first.shape, dtype=first.dtype)
        return function(*arguments, **options)


def run_on_meta(recipe, data, monkeypatch):
    adam = torch.optim.Adam
    monkeypatch.setattr(optimisers.torch.optim, "Adam", lambda *a, fused=None, **options: adam(*a, **options))
    with Readable():
        fitted = trainer.fit(recipe, data, Path("run"), lambda status: None, torch.device("meta"))
    assert fitted.steps == recipe.stages[-1].steps
    assert all(weight.is_meta for weight in fitted.built.module.parameters())


@pytest.mark.usefixtures("training_directory")
@pytest.mark.parametrize("name", ["colour-x1-camera", "grey-x1-shot", "colour-x2"])
def test_all_degradations_and_sfm_run_on_the_device(name, monkeypatch):
    fields = load_recipe(name).adjusted(steps=1, sfm_rate=0.5).as_data()
    sources = {name: each for name, each in fields["stages"][0]["sources"].items() if each["dataset"] == "photos"}
    fields["stages"] = [
        fields["stages"][0] | {"start_from": None, "batch": 100, "crop": 32, "final_crop": 32, "sources": sources}
    ]
    run_on_meta(Recipe.model_validate(fields | {"datasets": {"photos": {"folder": "photos"}}}), Path(), monkeypatch)


@pytest.mark.usefixtures("training_directory")
def test_transplanting_runs_on_the_device(monkeypatch):
    monkeypatch.setattr(sampler, "UNMET_PEAK", 0)
    plan = plan_training(Path("photos"), TrainingOptions(noisy=True), Store())
    run_on_meta(plan.recipe.adjusted(steps=1), plan.splits, monkeypatch)
