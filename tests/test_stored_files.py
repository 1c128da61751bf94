"""What users stored with a release must open, whole, in every later one. Never remake the files under `stored`."""

import shutil
from pathlib import Path

import pytest
import torch
from scenes import grey, noisy

import reband
from reband.training import load_network, load_recipe, trainer

STORED = sorted((Path(__file__).parent / "stored").iterdir())


@pytest.mark.parametrize("directory", STORED, ids=lambda directory: directory.name)
def test_a_stored_checkpoint_resumes_to_the_stored_model(training_directory, directory):
    shutil.copy(directory / "step-2.safetensors", "run")
    steps = []
    built = trainer.fit(
        load_recipe(directory / "recipe.toml"), Path(), Path("run"), lambda status: steps.append(status.step)
    ).built
    assert steps == [3, 4]
    torch.testing.assert_close(
        built.module.state_dict(), load_network(directory / "model.onnx").state_dict(), atol=1e-3, rtol=0
    )
    assert (reband.restore(noisy(grey()), model=directory / "model.onnx") != noisy(grey())).any()
