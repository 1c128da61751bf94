"""The bundled gates, through restoring: good images stay good, and results change continuously."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageFilter
from scenes import noise, noisy, psnr
from scipy import ndimage, signal
from skimage import data
from test_analysis import recoded

import reband
from reband.models import Model, compute_digest, locate_model, locate_quantized_model, open_model
from reband.models.gate import GATES
from reband.training import Recipe, load_recipe

COFFEE, ASTRONAUT, CAMERA = data.coffee()[:, :592], data.astronaut(), data.camera()


def resize(image, factor):
    size = [round(side * factor) for side in image.shape[1::-1]]
    return np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BICUBIC))


def sharpen(image):
    return np.asarray(Image.fromarray(image).filter(ImageFilter.UnsharpMask(1, 90, 0)))


def compute_gain(image, truth, **options):
    """dB over the input or its bicubic upscale, with both capped at 45 dB."""
    scale = len(truth) // len(image)
    results = reband.restore(image, scale, **options), resize(image, scale)
    after, before = (-10 * np.log10(max(np.mean((each / 255 - truth / 255) ** 2), 10**-4.5)) for each in results)
    return after - before


@pytest.fixture
def networks_run(monkeypatch):
    names, run = [], Model.__call__

    def record_run(model, batch):
        names.extend([] if model.card.gate else [model.path.stem])
        return run(model, batch)

    monkeypatch.setattr(Model, "__call__", record_run)
    return names


@pytest.mark.parametrize("name", ["gate-grey-x1", "gate-colour-x1", "gate-colour-x2", "gate-colour-x4"])
def test_a_gate_was_trained_by_its_recipe_on_the_bundled_models(name):
    card = open_model(GATES / f"{name}.onnx").card
    assert Recipe.model_validate(card.recipe) == load_recipe(name)
    assert card.gate.experts == {expert: compute_digest(locate_model(expert)) for expert in card.gate.experts}


@pytest.mark.parametrize("clean", [resize(ASTRONAUT, 0.5), resize(COFFEE, 0.5), resize(CAMERA, 0.5)], ids=range(3))
def test_a_clean_photograph_needs_no_network(clean, networks_run):
    assert (reband.restore(clean) == clean).all()
    assert not networks_run


@pytest.mark.parametrize("size", [4, 5, 9])
def test_a_tiny_icon_keeps_its_colours(size):
    palette = np.uint8([[0, 255, 0], [255, 119, 0], [255, 0, 255], [0, 119, 255]])
    icon = palette[(abs(np.indices((size, size)) - size // 2).max(axis=0)) % 4]
    assert psnr(reband.restore(icon, dtype="float32") + 1e-3, icon) > 35


def test_a_clean_cut_out_is_left_alone():
    alpha = np.hypot(*np.indices((32, 32)) - 15.5) < 14
    sprite = np.dstack([np.where(np.indices((32, 32)).sum(axis=0) // 6 % 2, 60, 200), 255 * alpha]).astype(np.uint8)
    assert (reband.restore(sprite, axes="YXS") == sprite).all()


@pytest.mark.parametrize("scale", [1, 2])
@pytest.mark.parametrize("value", [0, 255])
@pytest.mark.parametrize("clean", [COFFEE[:256, :256], CAMERA[:256, :256]], ids=["colour", "grey"])
def test_a_border_does_not_hide_the_noise(clean, value, scale):
    image = noisy(resize(clean, 1 / scale), 12)
    bordered = np.pad(image, [(40, 40), (0, 0), (0, 0)][: image.ndim], constant_values=value)
    result = reband.restore(bordered, scale)[40 * scale : -40 * scale]
    assert psnr(result, clean) > psnr(reband.restore(image, scale), clean) - 0.5


def test_a_jpeg_that_needs_no_change_is_not_encoded_again(cli):
    Image.fromarray(resize(CAMERA, 0.5)).save("a.jpg", quality=100)
    cli("restore", "a.jpg").assert_success()
    np.testing.assert_array_equal(Image.open("a_restored.jpg"), Image.open("a.jpg"))


@pytest.mark.parametrize("quality", ["fast", "balanced"])
@pytest.mark.parametrize(
    "degrade",
    [lambda clean: clean, lambda clean: noisy(clean, 2), lambda clean: recoded(clean, 92)],
    ids=["clean", "faint noise", "jpeg"],
)
@pytest.mark.parametrize(
    "scene",
    [COFFEE[::2, ::2], sharpen(resize(ASTRONAUT, 0.5)), data.grass()[:256], data.gravel()[:256]],
    ids=["aliased", "sharpened", "grass", "gravel"],
)
def test_a_good_image_is_not_harmed(scene, degrade, quality):
    assert compute_gain(degrade(scene), scene, quality=quality) > -0.5


@pytest.mark.parametrize("scale", [2, 4])
@pytest.mark.parametrize("clean", [COFFEE, CAMERA], ids=["colour", "grey"])
def test_a_sharpened_input_is_upscaled_no_worse_than_by_bicubic(clean, scale):
    assert compute_gain(sharpen(resize(clean, 1 / scale)), clean) > 0


@pytest.mark.parametrize("clean", [resize(COFFEE, 0.5), resize(CAMERA, 0.5)], ids=["colour", "grey"])
@pytest.mark.parametrize("sweep", ["noise", "jpeg", "crop"])
def test_the_gain_changes_gradually(clean, sweep):
    pairs = {
        "noise": ((noisy(clean, sigma), clean) for sigma in [*np.arange(0, 4, 0.1), *np.arange(4, 12, 0.5)]),
        "jpeg": ((recoded(clean, quality), clean) for quality in range(60, 100)),
        "crop": ((recoded(noisy(clean, 4), 85)[start:, start:], clean[start:, start:]) for start in range(18)),
    }[sweep]
    assert np.abs(np.diff([compute_gain(*pair) for pair in pairs])).max() < 0.5


@pytest.mark.parametrize("scale", [1, 2, 4])
def test_a_sprite_keeps_its_one_pixel_details(scale):
    sprite = np.full((40, 56, 3), (30, 60, 50), np.uint8)
    sprite[8:24, 10:26] = (240, 170, 140)
    sprite[30:][np.indices((10, 56)).sum(axis=0) % 2 == 0] = (150, 190, 90)
    rows, columns = [13, 13, 4, 19], [14, 21, 40, 47]
    backgrounds = sprite[rows, columns].mean(axis=1)
    sprite[rows, columns] = np.array([0, 0, 255, 255])[:, None]
    result = reband.restore(sprite, scale).reshape(40, scale, 56, scale, 3).mean(axis=-1)
    contrasts = (result[rows, :, columns] - backgrounds[:, None, None]).T / (sprite[rows, columns, 0] - backgrounds)
    assert contrasts.max(axis=(0, 1)).min() > 0.6


def test_scan_line_noise_on_a_flat_field_leaves_no_fibres():
    counts = np.random.default_rng(0).poisson(3, (192, 192))
    image = (200 + 250 * ndimage.gaussian_filter1d(counts * 1.0, 0.7)).astype(np.uint16)
    assert reband.restore(image).std() < 0.07 * image.std()


@pytest.mark.parametrize("clean", [CAMERA[:256, :256], ASTRONAUT[:256, :256]], ids=["grey", "colour"])
def test_streaks_along_rows_are_reduced(clean):
    streaks = signal.lfilter([1], [1, -0.85], noise(clean.shape[:2], 7))
    image = (np.atleast_3d(clean) + streaks[..., None]).clip(0, 255).round().astype(np.uint8).squeeze()
    assert psnr(reband.restore(image), clean) > psnr(image, clean) + 2.5


BLURRED = ndimage.gaussian_filter(COFFEE, (1.6, 1.6, 0))


def test_sharpen_chooses_between_the_scene_and_its_blurred_image():
    image = resize(BLURRED, 0.5)
    default, sharpened, plain = (reband.restore(image, 2, sharpen=sharpen) for sharpen in (None, True, False))
    assert min(psnr(default, COFFEE), psnr(sharpened, COFFEE)) > psnr(plain, COFFEE) + 1
    assert psnr(plain, BLURRED) > 42


@pytest.mark.parametrize(
    ("options", "plane_count", "is_measurement"),
    [
        ({}, 1, False),
        ({"resolution": (300, 300), "resolutionunit": "inch"}, 1, False),
        ({"resolution": (20_000, 20_000), "resolutionunit": "centimeter"}, 1, True),
        ({"ome": True}, 1, True),
        ({"imagej": True}, 1, True),
        ({}, 2, True),
    ],
)
def test_measurement_data_is_sharpened_only_on_request(cli, options, plane_count, is_measurement):
    image = resize(BLURRED, 0.5)[:128, :160]
    tifffile.imwrite("a.tif", np.stack([image] * plane_count).squeeze(), photometric="rgb", **options)
    for name, flags in {"default": [], "on": ["--sharpen"], "off": ["--no-sharpen"]}.items():
        cli("restore", "a.tif", "-o", f"{name}.tif", "--scale", 2, *flags).assert_success()
    default, on, off = (tifffile.imread(f"{name}.tif") for name in ("default", "on", "off"))
    assert (psnr(default, on) < 40, (default == off).all()) == (is_measurement, is_measurement)


@pytest.mark.parametrize("model", [None, "grey-x1"])
def test_sharpen_without_upscaling_is_refused(model):
    with pytest.raises(reband.RebandError, match="scale above 1"):
        reband.restore(CAMERA, model=model, sharpen=True)


@pytest.mark.parametrize(("sigma", "scale"), [(0, 1), (4, 1), (20, 1), (20, 2)])
def test_inspect_reports_the_models_that_run_and_what_they_remove(cli, networks_run, sigma, scale):
    Image.fromarray(noisy(resize(COFFEE, 0.5), sigma)).save("a.png")
    cli("restore", "a.png", "--scale", scale, "-o", "b.tif", "--residual", "--dtype", "float32").assert_success()
    (residual_path,), expected_models = Path().glob("*residual*"), set(networks_run)
    report = json.loads(cli("inspect", "a.png", "--json", "--scale", scale).assert_success().out)
    (layer,) = report["layers"]
    assert set(layer["models"]) == expected_models
    assert layer["removed"] == pytest.approx(np.sqrt(np.mean(tifffile.imread(residual_path) ** 2)), rel=0.03)
    assert report["summary"][0].startswith("Hardly any noise") == (sigma == 0)


def test_a_result_is_the_blend_that_the_gate_gives(monkeypatch):
    weights = {"grey-x1-white": 0.5, "grey-x1-shot": 0.2}
    monkeypatch.setattr("reband.inference.selection.predict_weights", lambda *_: weights)
    image = noisy(CAMERA[:96, :96] // 2 + 60, 10)
    expected = 0.3 * image + sum(
        weight * reband.restore(image, model=locate_quantized_model(locate_model(name)), dtype="float32")
        for name, weight in weights.items()
    )
    np.testing.assert_allclose(reband.restore(image, quality="fast", dtype="float32"), expected, atol=0.01)
