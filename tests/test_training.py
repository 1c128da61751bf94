from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from numpy.random import default_rng
from PIL import Image
from scenes import grey, noisy, psnr
from scipy.fft import dctn

import reband
from reband.degrade import Bicubic
from reband.models import load_model
from reband.networks import Swift
from reband.training import load_network, load_recipe, optimisers, train, trainer
from reband.training.checkpoint import Checkpoint
from reband.training.config import Dataset
from reband.training.context import Context
from reband.training.data import synthetic
from reband.training.data.datasets import load_dataset
from reband.training.muon import NEWTON_SCHULZ, orthogonalise
from reband.training.objectives.sampler import Sampler
from reband.training.stage_progress import StageProgress
from reband.training.weights import copy_matching

DATASET = """
[datasets.photos]
folder = "photos"
credit = "NASA"
"""
STAGE = """
[[stages]]
network = { name = "swift", arguments = { channels = 1, widths = [16, 16] } }
steps = 150
schedule = { kind = "linear", warm_up = 5 }
crop = 32
sfm = { mode = "targeted", rate = 0.25 }
optimiser = { kind = "muon", rate = 0.03 }

[stages.sources.white]
dataset = "photos"
degrade = [{ kind = "gaussian-noise", sigma = [0.1, 0.14] }]
"""
RECIPE = DATASET + STAGE


@pytest.fixture(autouse=True)
def workspace(training_directory):
    Path("tiny.toml").write_text(RECIPE)


def test_a_recipe_becomes_a_model_that_denoises(cli):
    assert "Validation PSNR: white" in cli("train", ".", "-o", "mine", "--recipe", "tiny.toml").assert_success().out
    assert sorted(path.name for path in Path().iterdir()) == ["mine.onnx", "mine.report.png", "photos", "tiny.toml"]
    card = load_model("mine").card
    assert (card.sfm.mode, card.sfm.rate, card.data) == ("targeted", 0.25, ["NASA"])
    defaults = {"scale": 1, "blocks": 1, "gated": False, "full_size": False}
    assert card.architecture.arguments == {"channels": 1, "widths": [16, 16], **defaults}
    image = noisy(grey(), 30)
    assert psnr(reband.restore(image, model="mine.onnx"), grey()) > psnr(image, grey()) + 3
    cli("train", ".", "-o", "mine", "--recipe", "tiny.toml").assert_error("mine.onnx", "--overwrite")


def test_an_interrupted_run_resumes_to_the_very_same_weights(cli, monkeypatch):
    Path("two.toml").write_text(RECIPE + STAGE)
    recipe, steps = load_recipe("two.toml").adjusted(steps=20), []
    train(recipe, Path(), Path("whole.onnx"))
    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", -1)

    def interrupt(status):
        steps.append(status.step)
        if status.step in (4, 10, 15):
            raise KeyboardInterrupt

    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            train(recipe, Path(), Path("resumed.onnx"), interrupt)
    cli("train", ".", "-o", "resumed", "--recipe", "two.toml", "--steps", 30).assert_error("other settings")
    cli("export", "resumed.onnx.checkpoint", "-o", "unfinished").assert_success()
    assert load_model("unfinished").card.description == "(stage 2, step 5 of 10)"
    assert reband.restore(grey(), model="unfinished").shape == grey().shape
    cli("export", "two.toml", "-o", "other").assert_error("not a reband checkpoint")
    state = Checkpoint.load(Path("resumed.onnx.checkpoint"))
    replace(state, recipe=state.recipe | {"novelty": 1}).save(Path("odd.onnx.checkpoint"))
    cli("export", "odd.onnx.checkpoint", "-o", "odd").assert_error("newer reband", "novelty")
    cli("train", ".", "-o", "odd", "--recipe", "two.toml").assert_error("newer reband", "novelty")
    train(recipe, Path(), Path("resumed.onnx"), interrupt)
    assert steps == list(range(1, 21))
    torch.testing.assert_close(*(load_network(name).state_dict() for name in ("whole", "resumed")), rtol=0, atol=0)


def test_a_run_resumes_after_its_bundled_recipe_has_gained_a_stage(cli, monkeypatch):
    monkeypatch.setattr("reband.training.recipe.BUNDLED", Path("bundled"))
    Path("bundled").mkdir()
    Path("bundled/grown.toml").write_text(RECIPE + STAGE + '[datasets.later]\nfolder = "missing"')
    trainer.fit(load_recipe("tiny.toml").adjusted(steps=2), Path(), Path("mine.onnx.checkpoint"), lambda status: None)
    cli("train", ".", "-o", "mine", "--recipe", "bundled/grown.toml", "--steps", 2).assert_error("other settings")
    assert "Resuming" in cli("train", ".", "-o", "mine", "--recipe", "grown", "--steps", 2).assert_success().out


def test_a_run_resumes_after_its_bundled_recipe_has_lost_stages(cli, monkeypatch):
    monkeypatch.setattr("reband.training.recipe.BUNDLED", Path("bundled"))
    Path("bundled").mkdir()
    Path("bundled/short.toml").write_text(RECIPE)
    Path("long.toml").write_text(
        DATASET + "".join(STAGE.replace("150", count) for count in ("34", "14", "14", "14", "14"))
    )
    begun = load_recipe("long.toml").adjusted(steps=9)
    assert begun.adjusted(steps=9) != begun
    trainer.fit(begun, Path(), Path("mine.onnx.checkpoint"), lambda status: None)
    assert "Resuming" in cli("train", ".", "-o", "mine", "--recipe", "short", "--steps", 9).assert_success().out


def test_start_replaces_a_recipes_starting_model_and_the_card_keeps_its_history(cli):
    Path("continued.toml").write_text(RECIPE.replace("widths = [16, 16]", "gated = true"))
    cli("train", ".", "-o", "mine", "--recipe", "continued.toml", "--start", "grey-x1", "--steps", 1).assert_success()
    card, start = load_model("mine").card, load_model("grey-x1").card
    assert card.recipe["stages"][0]["start_from"] == "grey-x1"
    assert card.earlier_recipes == [*start.earlier_recipes, start.recipe]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("steps =", "stepz =", "stages.0.stepz: unknown key"),
        ("rate = 0.25", "rate = 2", "sfm.rate"),
        ('sfm = { mode = "targeted", rate = 0.25 }', "", "sfm: Field required"),
        ("[0.1, 0.14]", "[0.2, 0.1]", "sigma: expected rising values"),
        ("gaussian-noise", "gausian-noise", "gausian-noise"),
        ('"swift"', '"slow"', "unknown network 'slow'"),
        ("widths", "depths", "depths"),
        ("channels = 1", "channels = 2", "channels"),
        ("channels = 1", "channels = 1, scale = 2", "2 times smaller"),
        ('dataset = "photos"', 'dataset = "others"', "'others'"),
        ('folder = "photos"', 'folder = "absent"', "absent"),
        ("crop = 32", "crop = 200", "smaller than the 200 px crop"),
        ("crop = 32", 'start_from = "nothing"', "nothing: no such model"),
        ("crop = 32", 'objective = { kind = "ikc-enlarger" }', "cannot train a 'swift'"),
        ('"swift", arguments = { channels = 1, widths = [16, 16] }', '"median"', "no weights to train"),
        ("crop = 32", "crop 32", "line 10"),
        ("rate = 0.03", "rate = 1e30", "the loss became"),
    ],
)
def test_a_bad_recipe_is_named(cli, old, new, cause):
    Path("bad.toml").write_text(RECIPE.replace(old, new))
    cli("train", ".", "-o", "mine", "--recipe", "bad.toml").assert_error(cause)
    assert not Path("mine.onnx").exists()


def test_a_recipe_as_notepad_saves_it_is_the_same_recipe():
    Path("notepad.toml").write_bytes(RECIPE.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_recipe("notepad.toml") == load_recipe("tiny.toml")


def sampler_for(text, dataset, scale=1, pairing="unmasked"):
    Path("other.toml").write_text(text)
    splits = {"photos": load_dataset(Path(), dataset, normalise=True)}
    network = Swift(1, scale, [8])
    return Sampler(
        Context(load_recipe("other.toml").stages[0], network, splits, True, {}, StageProgress(1)),
        network,
        scale,
        pairing,
    )


def test_sfm_changes_inputs_at_its_rate():
    text = RECIPE.replace("[0.1, 0.14]", "0").replace("crop = 32", "crop = 32\nbatch = 400").replace("targeted", "iid")
    inputs, targets, _ = sampler_for(text, Dataset(folder="photos")).batch(default_rng(0))
    assert (inputs != targets).flatten(1).any(1).float().mean() == pytest.approx(0.25, abs=0.06)


def test_real_pairs_stay_aligned_in_every_orientation():
    for index in range(3):
        small = noisy(grey(), seed=index)
        for part, pixels in (("input", small), ("truth", small.repeat(2, 0).repeat(2, 1))):
            Path("pairs", part).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(f"pairs/{part}/{index}.png")
    text = RECIPE.replace("[0.1, 0.14]", "0").replace("0.25", "0").replace("crop = 32", "crop = 32\nbatch = 40")
    sampler = sampler_for(text + "stretch = 0.5", Dataset(folder="pairs", layout="pairs"), scale=2)
    inputs, targets, _ = sampler.batch(default_rng(0))
    assert torch.equal(inputs, targets[..., ::2, ::2])
    assert torch.equal(inputs, targets[..., 1::2, 1::2])


def test_sfm_is_placed_as_each_pairing_needs():
    for path in Path("photos").iterdir():
        almost_flat = np.full((64, 64), 0.5, np.float32)
        almost_flat[0, 0] += 1e-6
        tifffile.imwrite(path.with_suffix(".tif"), almost_flat)
        path.unlink()
    text = RECIPE.replace("[0.1, 0.14]", "[0.01, 0.1]").replace('"targeted", rate = 0.25', '"low-cut", rate = 1')

    def spectra(pairing):
        sampler = sampler_for(text, Dataset(folder="photos", own_range=False), pairing=pairing)
        sampler.normalise = False
        return [dctn(part[:, 0].numpy(), axes=(1, 2), norm="ortho") for part in sampler.batch(default_rng(0))[:2]]

    for pairing, masked_noise, target_mean in [
        ("unmasked", False, 0.5),
        ("masked", False, 0),
        ("other-noisy", True, 0.5),
        ("same-noisy", True, 0.5),
    ]:
        inputs, targets = spectra(pairing)
        assert (abs(inputs[:, :8, :8]).max() < 1e-4) == masked_noise
        assert inputs[:, 0, 0].mean() / 32 == pytest.approx(0, abs=0.01)
        assert targets[:, 0, 0].mean() / 32 == pytest.approx(target_mean, abs=0.01)
    for pairing, correlation in (("other-noisy", 0), ("same-noisy", 1)):
        inputs, targets = (part[:, 18:, 18:] for part in spectra(pairing))
        assert np.corrcoef(inputs.ravel(), targets.ravel())[0, 1] == pytest.approx(correlation, abs=0.1)
        np.testing.assert_allclose(inputs.std(axis=(1, 2)), targets.std(axis=(1, 2)), rtol=0.25)


def test_a_pair_that_is_already_enlarged_is_reduced():
    for part, index in product(("input", "truth"), range(2)):
        Path("pairs", part).mkdir(parents=True, exist_ok=True)
        Image.fromarray(grey(131, 140)).save(f"pairs/{part}/{index}.png")
    text = RECIPE.replace("[0.1, 0.14]", "0").replace("0.25", "0")
    inputs, targets, _ = sampler_for(text, Dataset(folder="pairs", layout="pairs"), scale=3).batch(default_rng(0))
    torch.testing.assert_close(inputs[..., 2:-2, 2:-2], Bicubic(factor=3)(targets)[..., 2:-2, 2:-2], atol=0.02, rtol=0)


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        (optimisers.Linear(warm_up=3), [0.25, 0.7, 0.35]),
        (optimisers.Drops(at=[0.3, 0.6], by=2), [1, 0.5, 0.25]),
        (optimisers.Exponential(final=1e-10), [1, 1e-3, 10**-6.5]),
        (optimisers.OneCycle(), [0.1, 1, 0.5]),
    ],
)
def test_schedules(schedule, factors):
    assert [schedule.factor(step, 100) for step in (0, 30, 65)] == pytest.approx(factors, rel=1e-4)


def test_synthetic_scenes_are_varied_and_in_range():
    for generate in synthetic.GENERATORS.values():
        images = np.stack([generate(default_rng(seed)) for seed in range(12)])
        assert 0 <= images.min() < images.max() <= 1
        assert len(np.unique(images, axis=0)) == 12


@pytest.mark.parametrize(("dtype", "gain", "offset"), [("uint16", 4, 100), ("float32", 1, 0), ("float32", 1e-6, 0)])
def test_training_sees_each_image_in_its_own_range_as_restoring_does(dtype, gain, offset):
    def first_batch(directory, convert):
        Path(directory).mkdir()
        for index in range(3):
            tifffile.imwrite(f"{directory}/{index}.tif", convert(noisy(grey(), 40, index)))
        return sampler_for(RECIPE, Dataset(folder=directory, rescale=[1, 0.8])).batch(default_rng(0)).targets

    deep = first_batch("deep", lambda image: (image * float(gain) + offset).astype(dtype))
    torch.testing.assert_close(deep, first_batch("plain", lambda image: image), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("pixels", "options", "cause"),
    [
        (np.full((40, 40), np.nan), {}, "NaN"),
        (np.zeros((40, 40, 4), np.uint8), {"photometric": "separated"}, "pixels are the same"),
    ],
)
def test_an_unusable_image_is_named(cli, pixels, options, cause):
    tifffile.imwrite("photos/odd.tif", pixels, **options)
    cli("train", ".", "-o", "mine", "--recipe", "tiny.toml").assert_error("odd.tif", cause)


def test_validation_images_are_never_trained_on():
    split = load_dataset(Path(), Dataset(folder="photos"), normalise=True)
    assert [example.path.stem for example in split.validation + split.training] == ["0", "1", "2", "3"]


@pytest.mark.parametrize("shape", [(32, 288), (96, 20)])
def test_orthogonalising_is_the_newton_schulz_polynomial_on_singular_values(shape):
    matrix = default_rng(0).normal(size=shape) * np.geomspace(1, 1e-3, shape[1])
    left, values, right = np.linalg.svd(matrix / np.linalg.norm(matrix), full_matrices=False)
    for _ in range(5):
        values = sum(factor * values**power for factor, power in zip(NEWTON_SCHULZ, (1, 3, 5), strict=True))
    np.testing.assert_allclose(orthogonalise(torch.tensor(matrix).float()), left * values @ right, atol=5e-3)


def test_swift_has_the_prototypes_size_and_starts_other_scales():
    assert round(sum(weight.numel() for weight in Swift(1, 1, (32, 64, 96)).parameters()), -3) == 585_000
    source, target = Swift(3, 2), Swift(3, 4)
    copy_matching(source, target)
    assert torch.equal(source.decoders[2][0].first.weight, target.decoders[2][0].first.weight)
    assert target(torch.zeros(1, 3, 8, 12)).shape == (1, 3, 32, 48)


@pytest.mark.parametrize("scale", [1, 2])
def test_a_grown_swift_starts_as_the_smaller_one_and_can_learn_its_new_features(scale):
    small, large = Swift(3, scale, (8, 8), gated=True), Swift(3, scale, (12, 16), (2, 1), gated=True)
    copy_matching(small, large)
    assert not Swift(3, scale, (12, 16)).grow_from(small)  # a gate's weights mean something else under a ReLU
    images = torch.rand(1, 3, 16, 24)
    torch.testing.assert_close(large(images), small(images))
    large(images).square().sum().backward()
    assert large.tail.weight.grad[:, 8:].abs().min() > 0
    assert large.encoders[0][1].second.weight.grad.any()
