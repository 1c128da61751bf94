from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scenes import grey, noisy

from reband.models import load_model, open_model
from reband.networks.gate import prune_weights
from reband.training import load_recipe, trainer
from reband.training.objectives.gate_labels import Labeller

RECIPE = """
datasets.photos = { folder = "photos", own_range = false }

[[stages]]
network = { name = "gate", arguments = { channels = 1, experts = 1, policies = 2, width = 16 } }
steps = 120
batch = 8
crop = 32
sfm = { mode = "central", rate = 0 }
schedule = { kind = "linear", warm_up = 5 }
objective = { kind = "gating", experts = ["grey-x1-white"], images = 64, crops = 2 }
sources.clean = { dataset = "photos" }
sources.white = { dataset = "photos", degrade = [{ kind = "gaussian-noise", sigma = 0.1 }, { kind = "quantise" }] }
"""


@pytest.fixture(autouse=True)
def recipe_file(training_directory):
    Path("gate.toml").write_text(RECIPE)


def fit_gate(recipe):
    Path("run").unlink(missing_ok=True)
    return trainer.fit(recipe.adjusted(steps=1), Path(), Path("run"), lambda status: None).objective


def test_a_trained_gate_runs_the_expert_on_noise_alone(cli):
    cli("train", ".", "--recipe", "gate.toml", "-o", "gate").assert_success()
    gate = open_model(Path("gate.onnx"))
    assert list(gate.card.gate.experts) == ["grey-x1-white"]
    for image, expected in ((grey(280, 28), [1, 0]), (noisy(grey(280, 28), 25), [0, 1])):
        weights = gate(image.reshape(10, 1, 28, 28) / np.float32(255))
        np.testing.assert_allclose(weights, [expected, expected], atol=0.05)
    assert not list(Path().glob("*.cache"))
    cli("restore", "photos/0.png", "--model", "gate.onnx").assert_error("gate.onnx", "restores no image")


def test_the_gram_matrix_gives_a_blends_error():
    objective = fit_gate(load_recipe("gate.toml"))
    labels, weights = objective.validation_labels["clean"], np.array([0.3, 0.7, 0])
    for crops, grams in zip(labels.crops.float().numpy()[:3], labels.grams.numpy(), strict=False):
        error = 0.7 * (load_model("grey-x1-white")(crops).clip(0, 1) - crops)  # a clean input is its own target
        assert weights @ grams[0] @ weights == pytest.approx(np.mean(error[..., 3:-3, 3:-3] ** 2), rel=0.05)


def test_labels_are_cached_until_a_source_changes(monkeypatch):
    expected, label_chunk, labelled = fit_gate(load_recipe("gate.toml")).labels, Labeller._label_chunk, set()
    monkeypatch.setattr(
        Labeller, "_label_chunk", lambda *arguments: labelled.add(arguments[1]) or label_chunk(*arguments)
    )
    assert torch.equal(fit_gate(load_recipe("gate.toml")).labels.grams, expected.grams)
    assert not labelled
    Path("gate.toml").write_text(RECIPE.replace("sigma = 0.1", "sigma = 0.2"))
    fit_gate(load_recipe("gate.toml"))
    assert labelled == {"white"}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("experts = 1", "experts = 2", "experts = 1"),
        ('["grey-x1-white"]', '["colour-x2"]', "'colour-x2' does not fit"),
        ("crops = 2", 'measurement_sources = ["cells"]', "'cells' is not among"),
        ("crop = 32", "crop = 16", "at least 28"),
    ],
)
def test_a_bad_gate_recipe_is_refused(cli, old, new, cause):
    Path("gate.toml").write_text(RECIPE.replace(old, new))
    cli("train", ".", "--recipe", "gate.toml", "-o", "gate").assert_error(cause)


@given(st.integers(0, 1000))
def test_pruned_weights_are_continuous_and_sum_to_one(seed):
    ends = 4 * torch.from_numpy(np.random.default_rng(seed).normal(size=(2, 8)))
    weights = prune_weights(torch.lerp(*ends, torch.linspace(0, 1, 2000, dtype=torch.float64)[:, None]).softmax(-1))
    torch.testing.assert_close(weights.sum(-1), torch.ones(2000, dtype=torch.float64))
    assert weights.diff(dim=0).abs().max() < 0.02
    assert (weights == 0).any()
