"""Each objective, through the one loop, on a model small enough to learn in seconds."""

import copy
from inspect import signature
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.random import default_rng
from PIL import Image
from safetensors.torch import save_file
from scenes import grey, noisy, psnr
from scipy import ndimage
from skimage import data
from torch import nn
from torch.nn import functional

from reband import RebandError, degrade
from reband.networks import ARCHITECTURES, IKC
from reband.networks.backbones import Backbone
from reband.networks.kmsr import enlarge_bicubically
from reband.training import Recipe, load_network, load_recipe, trainer
from reband.training.checkpoint import Checkpoint
from reband.training.data.synthetic import GENERATORS
from reband.training.export.onnx_graph import make_card
from reband.training.objectives.blind_spot import Noise2Self, Noise2Void
from reband.training.objectives.esrgan import load_backbone, relativistic_loss
from reband.training.objectives.kernel_estimation import estimate_kernel
from reband.training.recipe import BUNDLED

NOISE = {"kind": "gaussian-noise", "sigma": 0.15}
HALVE = {"kind": "bicubic", "factor": 2}
CLEAN = grey(128, 128)


@pytest.fixture(autouse=True)
def workspace(training_directory):
    """`photos` holds clean images, and `captures` two noisy captures of each."""
    Path("captures").mkdir()
    for path in Path("photos").iterdir():
        for seed in (1, 2):
            with Image.open(path) as image:
                capture = noisy(np.asarray(image.convert("L")), 38, seed + 2 * int(path.stem))
            Image.fromarray(capture).save(f"captures/{path.stem}_{seed}.png")


def stage(network, arguments, degrade=(), dataset="photos", scene=(), **fields):
    source = {"dataset": dataset, "degrade": list(degrade), "scene": list(scene)}
    defaults = {"steps": 150, "crop": 32, "sfm": {"mode": "targeted", "rate": 0.1}, "sources": {"only": source}}
    return defaults | {"network": {"name": network, "arguments": arguments}} | fields


def recipe_of(*stages):
    datasets = {"photos": {"folder": "photos"}, "singles": {"folder": "captures"}}
    datasets["repeats"] = {"folder": "captures", "layout": "repeats"}
    return Recipe.model_validate({"normalise": False, "datasets": datasets, "stages": stages})


def fit(*stages, checkpoint="run", report=lambda step, loss: None):
    fitted = trainer.fit(recipe_of(*stages), Path(), Path(checkpoint), lambda status: report(status.step, status.loss))
    built, objective = fitted.built, fitted.objective
    built.module.eval()
    return built, objective


def as_batch(image):
    return torch.from_numpy(image / np.float32(255))[None, None]


@torch.no_grad()
def score(network, batch):
    return psnr(network(batch)[0, 0].clamp(0, 1) * 255, CLEAN)


def batches(*stages):
    samplers = [fit(each | {"steps": 1}, checkpoint=f"run{n}")[1].sampler for n, each in enumerate(stages)]
    return [sampler.batch(default_rng(0)) for sampler in samplers]


def test_runs_with_and_without_sfm_meet_the_same_crops_and_noise():
    apart = stage("dncnn", {"width": 4, "depth": 2}, [NOISE], batch=16, sfm_apart=True)
    plain, masked = batches(*(apart | {"sfm": {"rate": rate}} for rate in (0, 0.5)))
    assert torch.equal(plain.targets, masked.targets)
    assert 4 <= (plain.inputs == masked.inputs).flatten(1).all(dim=1).sum() <= 12


def test_the_busiest_of_several_crops_is_taken():
    found = batches(*(stage("dncnn", {"width": 4, "depth": 2}, batch=64, busiest_of=count) for count in (1, 4)))
    usual, busy = (each.targets.diff().square().mean() for each in found)
    assert len(found[1].targets) == 64
    assert busy > 1.6 * usual


@pytest.mark.parametrize("name", GENERATORS)
def test_synthetic_scenes_fill_the_range_and_differ(name):
    scenes = np.array([GENERATORS[name](default_rng(seed)) for seed in range(6)])
    assert 0 <= scenes.min() < 0.05 < 0.9 < scenes.max() <= 1
    assert scenes.std(axis=(1, 2, 3)).min() > 0.005 < scenes.std(axis=0).mean()


def write_vgg(path, widths):
    """A VGG19 in torchvision's layout, with five stages of the given widths."""
    torch.manual_seed(0)
    layers, inputs = [], 3
    for width, count in zip(widths, (2, 2, 4, 4, 4), strict=True):
        for _ in range(count):
            layers += [nn.Conv2d(inputs, width, 3, padding=1), nn.ReLU()]
            nn.init.kaiming_normal_(layers[-2].weight)
            inputs = width
        layers.append(nn.MaxPool2d(2))
    save_file(nn.ModuleDict({"features": nn.Sequential(*layers)}).state_dict(), path)
    return nn.Sequential(*layers)


@pytest.mark.parametrize(
    ("objective", "dataset"),
    [
        ({"kind": "supervised", "target": "masked", "loss": "sse"}, "photos"),
        ({"kind": "supervised", "loss": "l1"}, "photos"),
        ({"kind": "noise2noise"}, "photos"),
        ({"kind": "noise2noise"}, "repeats"),
        ({"kind": "noise2self"}, "singles"),
        ({"kind": "noise2void", "share": 0.03}, "singles"),
    ],
    ids=str,
)
def test_a_denoiser_learns(objective, dataset):
    steps = [NOISE] if dataset == "photos" else []
    built, running = fit(stage("unet", {"width": 6, "levels": 2}, steps, dataset, objective=objective))
    image = noisy(CLEAN, 38)
    assert score(built.module, as_batch(image)) > psnr(image, CLEAN) + 3
    assert 12 < running.scores()["only"] < 40


@pytest.mark.parametrize(
    "hiding",
    [
        Noise2Self(),
        Noise2Self(replacement="zeros"),
        Noise2Self(replacement="neighbours"),
        Noise2Void(),
        Noise2Void(share=0.25),
    ],
    ids=str,
)
def test_a_hidden_pixel_cannot_be_seen(hiding):
    images = torch.rand(2, 3, 44, 67)
    ever = torch.zeros(44, 67)
    for step in range(9):
        shown, hidden = hiding.hide(images, step, default_rng(step))
        assert torch.equal(hiding.hide(images + 5 * hidden, step, default_rng(step))[0], shown)
        assert torch.equal(shown[..., ~hidden], images[..., ~hidden])
        assert hidden.float().mean() == pytest.approx(getattr(hiding, "share", 1 / 9), rel=0.1)
        ever += hidden
    assert hiding.kind == "noise2void" or (ever == 1).all()


@pytest.mark.parametrize("design", ["pre-network", "in-network"])
def test_a_composition_learns_around_a_frozen_autoencoder(design):
    built, objective = fit(
        stage("wdsr", {"channels": 1, "width": 4, "blocks": 1}, [HALVE], name="clean", crop=16, steps=80),
        stage("autoencoder", {"channels": 1, "width": 8}, [NOISE], scene=[HALVE], name="denoiser", steps=200, crop=64),
        stage(design, {"denoiser": "denoiser", "enlarger": "clean"}, [HALVE, NOISE], steps=80, crop=64),
    )
    clean, denoiser = (Checkpoint.load(Path("run")).network(index).module for index in (0, 1))
    torch.testing.assert_close(built.module.denoiser.state_dict(), denoiser.state_dict(), rtol=0, atol=0)
    small = degrade.Chain(steps=[HALVE, NOISE])(as_batch(CLEAN), seed=0)
    truth = degrade.Bicubic(factor=2)(as_batch(CLEAN))
    assert functional.mse_loss(denoiser(small), truth) < 0.75 * truth.var()  # what its best constant would leave
    inputs, targets = objective.sampler.validation("only")
    tuned, untuned = built.module, type(built.module)(denoiser, clean)
    assert functional.mse_loss(tuned(inputs), targets) < functional.mse_loss(untuned(inputs), targets)


def test_our_own_denoiser_composes_by_name_and_an_untrained_one_is_refused():
    enlarger = {"name": "wdsr", "arguments": {"channels": 1, "width": 4, "blocks": 1}}
    built, _ = fit(stage("in-network", {"denoiser": "grey-x1", "enlarger": enlarger}, [HALVE], steps=1))
    torch.testing.assert_close(built.module.denoiser.state_dict(), load_network("grey-x1").state_dict())
    with pytest.raises(RebandError, match="needs weights"):
        fit(stage("pre-network", {"denoiser": {"name": "dncnn"}, "enlarger": enlarger}, [HALVE]), checkpoint="other")


def test_a_later_stage_continues_a_composition_and_keeps_a_value_range():
    parts = {"denoiser": {"name": "median", "arguments": {"channels": 1}}, "enlarger": "clean"}
    first = stage("wdsr", {"channels": 1, "width": 4, "blocks": 1}, [HALVE], name="clean", steps=1)
    first["network"]["value_range"] = [-1, 1]
    still = {"steps": 1, "optimiser": {"kind": "adam", "rate": 1e-12}}
    built, _ = fit(
        first,
        stage("wdsr", first["network"]["arguments"], [HALVE], steps=1),
        stage("pre-network", parts, [HALVE], steps=5),
        stage("pre-network", parts, [HALVE], **still),
    )
    checkpoint = Checkpoint.load(Path("run"))
    assert checkpoint.network(1).module.value_range == (-1, 1)
    torch.testing.assert_close(built.module.state_dict(), checkpoint.network(2).module.state_dict())


def esrgan_stage(**fields):
    write_vgg("vgg.safetensors", [4] * 5)
    objective = {"kind": "esrgan", "feature_network": "vgg.safetensors", "discriminator_width": 2}
    arguments = {"channels": 1, "scale": 2, "width": 8, "blocks": 1, "growth": 2}
    return stage("rrdb", arguments, [HALVE], objective=objective, crop=16, batch=4, **fields)


def test_esrgan_learns_and_so_does_its_discriminator():
    losses, settings = (
        [],
        esrgan_stage(optimiser={"kind": "adam", "rate": 5e-3}, schedule={"kind": "linear", "warm_up": 5}),
    )
    # The paper's weights presume a pretrained generator; from scratch, rounding decides who wins.
    steady = settings | {"objective": settings["objective"] | {"weight": 1}}
    built, objective = fit(steady, report=lambda step, loss: losses.append(loss))
    assert np.mean(losses[-20:]) < 0.8 * np.mean(losses[:10])
    assert objective.scores()["only"] > 14
    assert make_card(built, recipe_of(settings)).feature_network == "vgg.safetensors"
    built, objective = fit(settings | {"steps": 25}, checkpoint="early")  # while the fakes are still poor
    inputs, real = objective.sampler.validation("only")
    assert relativistic_loss(objective.helper(real), objective.helper(built.module(inputs))) < 0.9 * np.log(2)


@pytest.mark.parametrize("term", ["feature_weight", "adversarial_weight"])
def test_each_of_esrgans_terms_pulls_the_generator_its_way(term):
    settings = esrgan_stage(steps=1, optimiser={"kind": "adam", "rate": 1e-3}, schedule={"kind": "drops"})
    settings["objective"] |= {"weight": 1e-12, "feature_weight": 0, "adversarial_weight": 0} | {term: 1}
    built, objective = fit(settings)
    inputs, real, _ = objective.sampler.batch(default_rng(1))
    judge = copy.deepcopy(objective.helper)

    def standing():
        fake = built.module(inputs)
        if term == "adversarial_weight":
            return relativistic_loss(judge(fake), judge(real))
        return functional.l1_loss(objective.features(fake), objective.features(real))

    objective.judge.optimisers.clear()
    before = standing()
    for _ in range(5):
        objective.step(0, default_rng(1))
    assert standing() < before


def test_the_relativistic_loss_is_the_papers():
    real, fake = torch.randn(6, 1), torch.randn(6, 1)
    cross_entropy = functional.binary_cross_entropy_with_logits
    expected = cross_entropy(real - fake.mean(), torch.ones(6, 1)) + cross_entropy(
        fake - real.mean(), torch.zeros(6, 1)
    )
    torch.testing.assert_close(relativistic_loss(real, fake), expected / 2)


def test_vgg_features_are_layers_0_to_34():
    layers, images = write_vgg("vgg.safetensors", [3, 4, 5, 6, 7]), torch.rand(1, 3, 32, 32)
    normalised = (images - torch.tensor([0.485, 0.456, 0.406])[:, None, None]) / torch.tensor([0.229, 0.224, 0.225])[
        :, None, None
    ]
    torch.testing.assert_close(load_backbone("vgg.safetensors")(images), layers[:35](normalised))
    with pytest.raises(ValueError, match="not the weights"):
        Backbone({"weight": torch.zeros(1)})


def test_resnet_features_from_the_hub_recognise_a_cat():
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    try:
        weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    except OSError:
        pytest.skip("the Hugging Face hub is out of reach")
    features = load_backbone("timm/resnet18.a1_in1k")(
        torch.tensor(data.chelsea() / np.float32(255)).movedim(-1, 0)[None]
    )
    assert features.min() < 0
    logits = functional.linear(features.relu().mean(dim=(2, 3)), weights["fc.weight"], weights["fc.bias"])
    assert logits.argmax() in range(281, 286)  # ImageNet's cats


def ikc_stages(first, second):
    arguments = {"channels": 1, "scale": 2, "width": 8, "blocks": 1, "code": 3, "corrections": 1}
    steps = [{"kind": "gaussian-blur", "sigma": [0.2, 4], "radius": 10}, HALVE]
    shared = {"sfm": {"rate": 0.02}, "crop": 24}
    return [
        stage("ikc", arguments, steps, steps=first, objective={"kind": "ikc-enlarger", "basis_kernels": 200}, **shared),
        stage("ikc", arguments, steps, steps=second, objective={"kind": "ikc-estimators"}, **shared),
    ]


def test_ikcs_estimate_follows_the_true_blur():
    ikc = fit(*ikc_stages(350, 350))[0].module
    blurs = [degrade.Chain(steps=[degrade.GaussianBlur(sigma=sigma, radius=10), HALVE]) for sigma in (0.5, 1, 2, 3.5)]
    inputs = torch.cat([blur(as_batch(CLEAN)) for blur in blurs])
    truths = ikc.encode(torch.from_numpy(np.concatenate([blur.blur_kernels(1, 21, default_rng()) for blur in blurs])))
    torch.testing.assert_close(ikc.basis.T @ ikc.basis, torch.eye(3))
    with torch.no_grad():
        estimates = ikc.estimate(inputs)
    assert torch.equal(estimates[:, 0].argsort(), truths[:, 0].argsort())
    assert (estimates - truths).norm() < 0.8 * (truths.mean(dim=0) - truths).norm()
    told = [score(lambda images, code=code: ikc.enlarger(images, code[None]), inputs[:1]) for code in truths[[0, 3]]]
    assert told[0] > max(told[1], score(IKC(1, 2, 8, 1, 3, 1), inputs[:1]) + 5)


@pytest.mark.parametrize(
    ("arguments", "degrade", "cause"), [({"width": 4}, None, "needs weights"), ({}, [HALVE], "a blur")]
)
def test_ikc_refuses_to_learn_from_nothing(arguments, degrade, cause):
    first, second = ikc_stages(1, 1)
    second["network"]["arguments"] = second["network"]["arguments"] | arguments
    second["sources"]["only"]["degrade"] = degrade or [{"kind": "chain", "steps": first["sources"]["only"]["degrade"]}]
    with pytest.raises(RebandError, match=cause):
        fit(first, second)


def gaussian_kernel(along, across, angle=0):
    blur = degrade.AnisotropicBlur(along=along, across=across, angle=angle)
    return degrade.Chain(steps=[blur]).blur_kernels(1, 25, default_rng())[0]


@pytest.mark.parametrize("kernel", [gaussian_kernel(3, 0.8, 30), gaussian_kernel(0.9, 2.5)], ids=["slanted", "upright"])
def test_kmsr_recovers_a_kernel_better_than_any_fixed_guess(kernel):
    blurred = ndimage.convolve(data.camera() / 255, kernel)[60:220, 150:310]
    estimate = estimate_kernel((blurred * 255).round() / 255)
    best_guess = min(np.linalg.norm(gaussian_kernel(sigma, sigma) - kernel) for sigma in np.arange(0.5, 4, 0.1))
    assert estimate.sum() == pytest.approx(1)
    assert np.linalg.norm(estimate - kernel) < 0.8 * best_guess
    assert estimate_kernel(np.full((80, 80), 0.5), 7).sum() == pytest.approx(1)


def kmsr_stages(first, second):
    gan = {"kind": "kernel-gan", "scale": 2, "critic_steps": 2, "weight_limit": 0.05}
    fast = {"optimiser": {"kind": "rmsprop", "rate": 1e-3}, "crop": 40, "name": "kernels", "objective": gan}
    pool = {"kind": "kernel-pool", "kernels": "kernels"}
    return [
        stage("kernel-generator", {"width": 8, "kernels": 2}, steps=first, **fast),
        stage("kmsr", {"channels": 1, "scale": 2, "width": 8, "blocks": 1}, steps=second, objective=pool),
    ]


def test_kmsr_learns_kernels_and_then_to_undo_them():
    built, objective = fit(*kmsr_stages(300, 600))
    generator, noise = objective.generator, torch.randn(16, 100)
    likeness = functional.cosine_similarity(generator(noise).flatten(1), generator.estimated.mean(dim=0).flatten(1))
    assert likeness.mean() > 0.6  # random kernels give about 0
    torch.testing.assert_close(generator.pool(noise).sum(dim=(1, 2, 3)), torch.ones(18))
    inputs, targets = objective.sampler.validation("only")
    assert functional.mse_loss(built.module.body(inputs), targets) < 0.9 * functional.mse_loss(inputs, targets)
    small = torch.rand(1, 1, 8, 8)
    torch.testing.assert_close(built.module(small), built.module.body(enlarge_bicubically(small, 2)))


@pytest.mark.parametrize(
    "stages",
    [lambda: [esrgan_stage(steps=4)], lambda: ikc_stages(2, 3), lambda: kmsr_stages(2, 3)],
    ids=["esrgan", "ikc", "kmsr"],
)
def test_objectives_with_several_networks_resume_exactly(stages, monkeypatch):
    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr(
        "reband.training.objectives.kmsr.estimate_kernel", lambda patch, side: patch[:side, :side] / 300
    )

    def interrupt(step, loss):
        if step in (1, 3):
            raise KeyboardInterrupt

    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            fit(*stages(), report=interrupt)
    whole, resumed = fit(*stages(), checkpoint="whole")[0].module, fit(*stages())[0].module
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


SMALLER = {"width": 4, "depth": 3, "blocks": 1, "groups": 1, "corrections": 1, "kernels": 1, "levels": 2}


@pytest.mark.parametrize("name", [path.stem for path in sorted(BUNDLED.glob("*.toml")) if "-x" not in path.stem])
def test_each_of_the_papers_recipes_runs_with_a_small_network(name, monkeypatch):
    monkeypatch.setattr(
        "reband.training.objectives.kmsr.estimate_kernel", lambda patch, side: patch[:side, :side] / 300
    )
    write_vgg("vgg.safetensors", [2] * 5)
    for part in ("input", "truth"):
        Path("pairs").mkdir(exist_ok=True)
        Path("pairs", part).symlink_to(Path("photos").absolute())
    fields = load_recipe(name).as_data()
    for dataset in fields["datasets"].values():
        dataset["folder"] = {"images": "photos", "pairs": "pairs", "repeats": "captures"}[dataset["layout"]]
    for each in fields["stages"]:
        accepted = signature(ARCHITECTURES[each["network"]["name"]]).parameters
        each["network"]["arguments"] |= {key: value for key, value in SMALLER.items() if key in accepted}
        each |= {"steps": 1, "batch": 2, "crop": 24}
        small = {"feature_network": "vgg.safetensors", "discriminator_width": 2, "basis_kernels": 20}
        each["objective"] |= {key: value for key, value in small.items() if key in each["objective"]}
    losses = []
    trainer.fit(Recipe.model_validate(fields), Path(), Path("run"), lambda status: losses.append(status.loss))
    assert len(losses) == len(fields["stages"])
    assert all(losses)
