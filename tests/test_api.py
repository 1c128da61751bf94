"""The public functions, against the command line and independent references."""

import doctest
import json
import subprocess
import sys
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
import xarray
from PIL import Image
from scenes import grey, noisy, photograph
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import reband
from reband import api, degrade

IMAGE = noisy(photograph(48, 64))
PUBLIC_FUNCTIONS = [name for name in reband.__all__ if name.islower()]


@pytest.mark.parametrize("name", PUBLIC_FUNCTIONS)
def test_a_docstrings_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = doctest.DocTestFinder().find(getattr(api, name), globs={"reband": reband, "np": np})
    failure_count, attempt_count = doctest.DocTestRunner().run(example)
    assert failure_count == 0 < attempt_count


def test_the_version_is_the_distributions(cli):
    assert cli("--version").assert_success().out == f"reband {reband.__version__}\n" == f"reband {version('reband')}\n"


def test_importing_gives_the_degradations_and_loads_no_runtime():
    code = "import sys, reband; reband.degrade.Bicubic; print({'onnxruntime', 'torch'} & {*sys.modules})"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.parametrize("channel_axis", [0, 1, -1])
def test_channel_axis_finds_rgb_anywhere(channel_axis):
    result = reband.restore(np.moveaxis(IMAGE, -1, channel_axis), channel_axis=channel_axis)
    np.testing.assert_array_equal(np.moveaxis(result, channel_axis, -1), reband.restore(IMAGE))


def test_channel_axis_restores_four_noisy_channels():
    channels = np.stack([noisy(grey(48, 64), seed=seed) for seed in range(4)]).astype(np.uint16)
    np.testing.assert_array_equal(reband.restore(channels, channel_axis=0), reband.restore(channels, axes="CYX"))


@pytest.mark.parametrize(
    ("array", "options", "cause"),
    [
        (IMAGE.transpose(2, 0, 1), {}, "channel_axis=0"),
        (IMAGE.transpose(2, 0, 1)[None], {}, "channel_axis=1"),
        (IMAGE, {"channel_axis": 3}, "channel_axis=3"),
        (IMAGE, {"channel_axis": -1, "axes": "YXS"}, "not both"),
        (IMAGE, {"model": torch.nn.Conv2d(3, 3, 1)}, "got a Conv2d"),
        ("a.png", {}, "restore_file"),
    ],
)
def test_a_bad_argument_is_named(array, options, cause):
    with pytest.raises(reband.RebandError, match=cause):
        reband.restore(array, **options)


def test_the_inputs_own_dtype_may_be_named():
    np.testing.assert_array_equal(reband.restore(IMAGE, dtype="uint8"), reband.restore(IMAGE))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, torch.bfloat16])
def test_a_tensor_comes_back_as_one(dtype):
    tensor = torch.from_numpy(IMAGE).permute(2, 0, 1).to(dtype).requires_grad_(dtype.is_floating_point)
    result = reband.restore(tensor, channel_axis=0)
    assert result.dtype == dtype
    np.testing.assert_allclose(result.permute(1, 2, 0).float(), reband.restore(IMAGE), atol=1.1)


def test_a_data_array_keeps_its_labels_and_gets_true_coordinates():
    pixels = IMAGE.transpose(2, 0, 1)
    coordinates = {"channel": ["a", "b", "c"], "x": 10 + 4.0 * np.arange(64)}
    result = reband.restore(xarray.DataArray(pixels, coordinates, ("channel", "y", "x"), "cells", {"unit": "um"}), 2)
    assert (result.name, result.attrs, list(result.channel)) == ("cells", {"unit": "um"}, ["a", "b", "c"])
    np.testing.assert_allclose(result.x, 9 + 2 * np.arange(128))
    np.testing.assert_array_equal(result, reband.restore(pixels, 2, axes="CYX"))


def test_progress_rises_to_one_and_can_cancel(tmp_path):
    stack, fractions = np.stack([IMAGE] * 7), []
    reband.restore(stack, progress=fractions.append)
    assert fractions == pytest.approx(np.arange(1, 8) / 7)
    reband.write_image(tmp_path / "a.tif", stack)
    with pytest.raises(ZeroDivisionError):
        reband.restore_file(tmp_path / "a.tif", progress=lambda fraction: 1 / 0)
    assert len(list(tmp_path.iterdir())) == 1


def test_restore_file_writes_the_commands_bytes(cli):
    Image.fromarray(IMAGE).save("a.jpg", comment="kept")
    cli("restore", "a.jpg", "-o", "command.jpg", "--scale", 2, "--strength", 0.8).assert_success()
    path = reband.restore_file("a.jpg", scale=2, strength=0.8)
    assert (path, path.read_bytes()) == (Path("a_restored.jpg"), Path("command.jpg").read_bytes())
    with pytest.raises(reband.RebandError, match="other settings"):
        reband.restore_file("a.jpg")
    with pytest.warns(UserWarning, match="comments"):
        reband.restore_file("a.jpg", "b.webp")


def test_an_image_keeps_a_true_calibration_through_read_restore_and_write(cli):
    pixels = np.stack([IMAGE[..., 0], IMAGE[..., 1]]).astype(np.uint16)
    tifffile.imwrite("a.ome.tif", pixels, metadata={"axes": "CYX", "PhysicalSizeX": 0.5})
    image = reband.read_image("a.ome.tif")
    reband.write_image("b.ome.tif", reband.restore(image, 2))
    reband.write_image("c.ome.tif", replace(image, pixels=reband.restore(image.pixels, 2, axes=image.axes)))
    assert Path("b.ome.tif").read_bytes() == Path("c.ome.tif").read_bytes()
    assert 'PhysicalSizeX="0.25"' in tifffile.tiffcomment("b.ome.tif")
    with pytest.raises(reband.RebandError, match="shape"):
        reband.write_image("d.ome.tif", replace(image, pixels=pixels[:, :10]))
    with pytest.raises(reband.RebandError, match="exists"):
        reband.write_image("a.ome.tif", image)


def test_one_series_of_several_is_read_by_its_index(cli):
    with tifffile.TiffWriter("a.ome.tif") as writer:
        writer.write(grey(24, 32))
        writer.write(IMAGE)
    with pytest.raises(reband.RebandError, match="2 series"):
        reband.read_image("a.ome.tif")
    with pytest.warns(UserWarning, match="OME description"):
        reband.write_image("b.tif", reband.read_image("a.ome.tif", 1))
    np.testing.assert_array_equal(tifffile.imread("b.tif"), IMAGE)


@pytest.mark.parametrize(
    ("shape", "axes"), [((3, 8, 9), "SYX"), ((3, 8, 9), "ZYX"), ((8, 9, 5), "YXC"), ((2, 8, 9, 3), "TYXS")]
)
def test_an_array_keeps_its_axes_in_a_tiff(tmp_path, shape, axes):
    pixels = np.arange(np.prod(shape), dtype=np.uint16).reshape(shape)
    reband.write_image(tmp_path / "a.tif", pixels, axes=axes)
    image = reband.read_image(tmp_path / "a.tif")
    assert image.axes == axes
    np.testing.assert_array_equal(image.pixels, pixels)


def test_the_analysis_is_the_commands_json(cli):
    Image.fromarray(IMAGE).save("a.png")
    expected = json.loads(cli("inspect", "a.png", "--json", "--scale", 2).assert_success().out)
    for source in ("a.png", IMAGE):
        assert json.loads(json.dumps(asdict(reband.analyze_image(source, scale=2)))) == expected


def test_the_metrics_are_scikit_images():
    truth, score = photograph(48, 64), reband.compute_metrics(IMAGE, photograph(48, 64))
    options = {"channel_axis": -1, "gaussian_weights": True, "use_sample_covariance": False}
    assert score.psnr == pytest.approx(peak_signal_noise_ratio(truth, IMAGE))
    assert score.ssim == pytest.approx(structural_similarity(truth, IMAGE, **options), abs=1e-4)


def test_a_model_trains_on_pairs_of_arrays(tmp_path):
    truths, lines = [grey(128, 160), photograph(128, 160)[..., 1]], []
    inputs = [noisy(truth) for truth in truths]
    path = reband.train_model(inputs, tmp_path / "pairs", truth=truths, steps=2, log=lines.append)
    assert lines[0].startswith("Found 2 pairs")
    assert reband.compute_metrics(reband.restore(inputs[0], model=path), truths[0]).psnr > 26


def test_degradations_and_sfm_need_to_be_told_of_channels_last():
    image = IMAGE / 255
    for transform in (degrade.Bicubic(factor=2), reband.SFM(mode="high-cut", rate=1)):
        with pytest.raises(reband.RebandError, match="channel_axis=-1"):
            transform(image)
        np.testing.assert_allclose(
            transform(image, channel_axis=-1), transform(image.transpose(2, 0, 1)).transpose(1, 2, 0)
        )


def test_a_bad_degradation_argument_raises_our_error():
    with pytest.raises(reband.RebandError, match="GaussianNoise: sigma: expected"):
        degrade.GaussianNoise(sigma=-1)
