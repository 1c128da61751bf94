import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scenes import grey, noise, noisy, photograph, psnr
from skimage import color, data, metrics

from reband.estimation.spectra import FREQUENCIES, radial_power
from reband.metrics import Protocol

WANG = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 255}


def save(name, image):
    Path(name).parent.mkdir(exist_ok=True)
    tifffile.imwrite(name, image) if name.endswith(".tif") else Image.fromarray(image).save(name)


@given(st.integers(19, 300), st.integers(19, 60), st.booleans(), st.integers(0, 4))
def test_scores_are_scikit_images(height, width, luma, border):
    truth = photograph(height, width)
    pair = [noisy(truth), truth]
    scores = Protocol(luma, border).scores(*(each.transpose(2, 0, 1) for each in pair), 255)
    pair = [each[border : height - border, border : width - border] for each in pair]
    pair = [color.rgb2ycbcr(each)[..., :1] for each in pair] if luma else pair
    assert scores == pytest.approx((psnr(*pair), metrics.structural_similarity(*pair, channel_axis=2, **WANG)))


def test_eval_as_a_table_json_and_csv(cli):
    for name, sigma in (("=a", 10), ("b", 20)):
        save(f"truth/{name}.tif", grey())
        save(f"results/{name}_restored.png", noisy(grey(), sigma))
    expected = np.mean([psnr(noisy(grey(), sigma), grey()) for sigma in (10, 20)])
    assert json.loads(cli("eval", "results", "truth", "--json").assert_success().out)["mean"]["psnr"] == pytest.approx(
        expected
    )
    table = cli("eval", "results", "truth").out
    assert f"{expected:.2f} dB" in table
    assert "all channels, no border" in table
    rows = list(csv.DictReader(io.StringIO(cli("eval", "results", "truth", "--csv").out)))
    assert [row["name"] for row in rows] == ["'=a_restored.png", "b_restored.png", "mean"]


@pytest.mark.parametrize(
    ("name", "image", "cause"),
    [
        ("results/extra.png", grey(), "extra.png: no truth"),
        ("truth/extra.png", grey(), "extra.png: no result"),
        ("results/a.tif", grey(50, 50), "shape"),
        ("results/a.tif", grey().astype(np.uint16), "--peak"),
        ("results/a.tif", grey() / np.float32(255), "same units"),
        ("results/a.tif", np.full(grey().shape, np.nan, np.float32), "NaN"),
    ],
)
def test_eval_skips_nothing_silently(cli, name, image, cause):
    for each in ("results/a.tif", "truth/a.tif"):
        save(each, grey())
    save(name, image)
    cli("eval", "results", "truth").assert_error(cause)


def test_eval_of_a_model_is_degrade_restore_and_eval(cli):
    save("clean/a.png", photograph(96, 128))
    steps = ["--with", "bicubic factor=2", "--with", "gaussian-noise sigma=10/255", "--seed", 3]
    cli("degrade", "clean", "-o", "small", *steps).assert_success()
    cli("restore", "small", "-o", "large", "--scale", 2).assert_success()
    runs = [["large", "clean"], ["clean", *steps], ["clean", *steps, "--model", "bicubic"]]
    by_hand, at_once, bicubic = (json.loads(cli("eval", *each, "--json").assert_success().out) for each in runs)
    assert by_hand["mean"] == at_once["mean"]
    assert at_once["mean"]["psnr"] > bicubic["mean"]["psnr"] + 1
    assert "seed 3" in at_once["protocol"]


@pytest.mark.parametrize(("scale", "published"), [(2, 33.66), (4, 28.42)])
def test_bicubic_on_set5_is_the_published_figure(cli, data_directory, scale, published):
    options = ["--with", f"bicubic factor={scale}", "--model", "bicubic", "--luma", "--border", scale, "--json"]
    scores = json.loads(cli("eval", data_directory / "test/set5", *options).assert_success().out)
    assert scores["mean"]["psnr"] == pytest.approx(published, abs=0.05)


def test_degrade_keeps_types_and_is_seeded(cli):
    stack = np.stack([grey().astype(np.uint16) * 100 + 20000] * 5)
    save("in/a.tif", stack)
    save("in/b.jpg", photograph())
    for directory in ("first", "second"):
        cli("degrade", "in", "-o", directory, "--with", "gaussian-noise sigma=0.01").assert_success()
    result = tifffile.imread("first/a.tif")
    assert (result.dtype, np.std(result - stack.astype(float))) == (np.uint16, pytest.approx(655, rel=0.02))
    assert Path("first/b.png").read_bytes() == Path("second/b.png").read_bytes()
    cli(
        "degrade", "in/b.jpg", "-o", "low.tif", "--with", "sfm mode=high-cut, centre=0.2", "--dtype", "float32"
    ).assert_success()
    power = radial_power(tifffile.imread("low.tif").transpose(2, 0, 1))
    assert power[FREQUENCIES > 0.4].max() < 1e-6 < power[FREQUENCIES < 0.2].min()
    cli("degrade", "in", "-o", "first", "--with", "quantise bits=4").assert_error("--overwrite")
    cli("degrade", "in", "-o", "third", "--with", "gaussian-noise sgima=1").assert_error("sgima: unknown key")
    cli("degrade", "in", "-o", "third", "--with", "gausian-noise").assert_error("gaussian-noise")
    cli("degrade", "in/a.tif", "-o", "in/a.tif", "--with", "quantise", "--overwrite").assert_error("replace the input")


def test_degrading_follows_the_peak(cli):
    save("deep.tif", grey().astype(np.uint16) * 8 + 1000)
    save("float.tif", grey().astype(np.float32))
    cli(
        "degrade", "deep.tif", "-o", "a.tif", "--peak", 4095, "--with", "gaussian-noise sigma=[1/100, .01]"
    ).assert_success()
    assert json.loads(cli("eval", "a.tif", "deep.tif", "--peak", 4095, "--json").out)["mean"]["psnr"] == pytest.approx(
        40, abs=0.2
    )
    cli("degrade", "float.tif", "-o", "b.tif", "--with", "jpeg quality=90").assert_error("--peak")


def test_white_noise_has_its_variance_at_every_frequency():
    np.testing.assert_allclose(radial_power(noise((3, 400, 500), 3))[4:], 9, rtol=0.12)


def test_inspect_says_what_is_wrong_in_the_files_units(cli):
    counts = np.random.default_rng(0).poisson(data.camera() / 4) * 20 + 500
    channels = np.stack([counts, data.camera() * 10.0 + 1000 + noise((512, 512), 150)]).astype(np.uint16)
    tifffile.imwrite("a.tif", channels, imagej=True, metadata={"axes": "CYX"})
    found = json.loads(cli("inspect", "a.tif", "--json").assert_success().out)["noise"]
    shot, white = found["channels"]
    assert (shot["gain"], white["sigma"]) == pytest.approx((20, 150), rel=0.1)
    assert found["sigma"] == pytest.approx(np.sqrt((400 * data.camera().mean() / 4 + 150**2) / 2), rel=0.06)
    first, second = cli("inspect", "a.tif").out.splitlines()
    assert "grows with brightness" in first
    assert "even across tones" in second


def test_inspect_plots(cli):
    for name, image in {"a.png": noisy(grey())[::2, ::2], "result.png": noisy(grey(), 3), "truth.png": grey()}.items():
        save(name, image)
    cli("inspect", "a.png", "--plot", "two.png").assert_success()
    cli("inspect", "a.png", "--plot", "four.png", "--result", "result.png", "--truth", "truth.png").assert_success()
    assert Image.open("four.png").width == 2 * Image.open("two.png").width
    cli("inspect", "a.png", "--plot", "two.png").assert_error("--overwrite")
    cli("inspect", "a.png", "--plot", "a.png", "--overwrite").assert_error("replace the input")
    cli("inspect", "a.png", "--plot", "x.png", "--result", "a.png", "--truth", "truth.png").assert_error("one size")
