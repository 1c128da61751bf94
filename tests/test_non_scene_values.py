"""Values that are not the scene's: no-data, borders, mosaics, alpha, saturation."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from scenes import grey, noise, noisy, photograph, psnr
from scipy import ndimage
from skimage import data

import reband
from reband.evaluation.inspection import name_channel_groups
from reband.image.fill_values import find_fill_values
from reband.image.image import Image as RebandImage
from reband.image.mosaic import is_bayer_mosaic

SCENE = 1000 + 2.0 * grey(160, 192)
NOISY_SCENE = (SCENE + noise(SCENE.shape, 20)).round()


def compute_rmse(image, truth):
    return np.sqrt(np.mean((image - np.asarray(truth, float)) ** 2))


def write_with_no_data(path, pixels, marker):
    tifffile.imwrite(path, pixels, extratags=[(42113, "s", 0, marker, True)])


@pytest.mark.parametrize("scale", [1, 2])
@pytest.mark.parametrize(
    ("dtype", "texts"),
    [("float32", ["-9999", "-3.40282e+38"]), ("int16", ["-32768", "999"]), ("uint16", ["0", "65535"])],
)
def test_no_data_stays_exact_and_its_value_sways_no_neighbour(cli, dtype, texts, scale):
    mask = np.random.default_rng(0).random(SCENE.shape) < 0.01
    mask[40:80, :50] = True
    upscaled_mask, results = mask.repeat(scale, 0).repeat(scale, 1), []
    for index, text in enumerate(texts):
        marker = np.finfo(dtype).min if "e+38" in text else int(text)
        write_with_no_data(f"{index}.tif", np.where(mask, marker, NOISY_SCENE + 200).astype(dtype), text)
        cli("restore", f"{index}.tif", "--scale", scale, "--residual").assert_success()
        results.append(tifffile.imread(f"{index}_restored.tif"))
        np.testing.assert_array_equal(results[-1] == marker, upscaled_mask)
        assert np.abs(tifffile.imread(f"{index}_restored_residual.tif")[~mask]).max() < 150
    np.testing.assert_array_equal(results[0][~upscaled_mask], results[1][~upscaled_mask])
    assert scale > 1 or compute_rmse(results[0][~mask], SCENE[~mask] + 200) < 14


def test_a_valid_pixel_never_becomes_no_data(cli):
    pixels = (noisy(grey(), 10).astype(np.int16) - 100) | 1
    write_with_no_data("a.tif", pixels, "0")
    cli("restore", "a.tif").assert_success()
    result = tifffile.imread("a_restored.tif")
    assert (result != 0).all()
    assert (result % 2 == 0).any()


@pytest.mark.parametrize("scale", [1, 2])
@pytest.mark.parametrize("kind", ["border", "corners", "scale bar", "both"])
def test_a_fill_region_stays_exact_and_costs_the_rest_nothing(kind, scale):
    image, (y, x) = NOISY_SCENE.astype(np.uint16), np.indices(SCENE.shape)
    expected = reband.restore(image, scale)
    if kind != "scale bar":
        image[(x + y < 60) | (x - y > 140) if kind == "corners" else (x < 12) | (y < 20)] = 0
    if kind in ("scale bar", "both"):
        image[140:144, 120:180] = 4095
    upscaled = image.repeat(scale, 0).repeat(scale, 1)
    is_filled, result = np.isin(upscaled, (0, 4095)), reband.restore(image, scale)
    np.testing.assert_array_equal(result[is_filled], upscaled[is_filled])
    truth = ndimage.zoom(SCENE, scale, order=3, grid_mode=True, mode="reflect")[~is_filled]
    assert compute_rmse(result[~is_filled], truth) < 1.04 * compute_rmse(expected[~is_filled], truth)


@pytest.mark.parametrize("region", [np.s_[-3:], np.s_[:, 0], np.s_[490:494, 400:420], np.s_[:10]], ids=range(4))
@pytest.mark.parametrize("value", [0, 4095])
def test_a_small_fill_region_stays_exact(region, value):
    image = (1000 + 2.0 * data.camera() + noise((512, 512), 40)).astype(np.float32)
    image[region], image[200, 200] = value, -3
    assert (reband.restore(image)[region] == value).all()


def test_a_palettes_no_data_index_becomes_transparent_and_a_mask_page_is_carried(cli):
    colormap, indices = np.random.default_rng(0).integers(65536, size=(3, 256), dtype=np.uint16), grey(48, 64) // 32
    tifffile.imwrite("a.tif", indices, colormap=colormap, metadata=None, extratags=[(42113, "s", 0, "1", True)])
    with tifffile.TiffWriter("b.tif") as writer:
        writer.write(noisy(photograph(48, 64)), metadata=None)
        writer.write(indices > 1, photometric="mask", subfiletype=4, metadata=None, compression="zlib")
    cli("restore", "a.tif", "b.tif", "-o", "out").assert_success()
    result = Image.open("out/a.tif")
    assert (result.mode, 42113 in result.tag_v2) == ("RGBA", False)
    np.testing.assert_array_equal(np.asarray(result)[..., 3] == 0, indices == 1)
    with tifffile.TiffFile("out/b.tif") as tiff:
        assert tiff.pages[1].is_mask
        np.testing.assert_array_equal(tiff.pages[1].asarray(), indices > 1)


@pytest.mark.parametrize("suffix", ["png", "avif"])
def test_a_premultiplied_avif_keeps_its_brightness(cli, suffix):
    image = np.dstack([photograph(), np.full((96, 128), 128, np.uint8)])
    Image.fromarray(image).save("a.avif", alpha_premultiplied=True, quality=95)
    cli("restore", "a.avif", "-o", f"b.{suffix}", "--scale", 2).assert_success()
    np.testing.assert_allclose(np.asarray(Image.open(f"b.{suffix}")).mean((0, 1)), image.mean((0, 1)), atol=2)


def test_the_outline_of_a_clipped_highlight_is_not_upscaled_in_steps():
    radius = np.hypot(*np.indices((256, 256)) - 127.5)
    truth = ndimage.gaussian_filter(np.where(radius < 80, 100.0 * data.camera()[::2, ::2], 80_000), 1.5).clip(0, 65535)
    image = truth.reshape(128, 2, 128, 2).mean(axis=(1, 3)).round().astype(np.uint16)
    assert find_fill_values(name_channel_groups([RebandImage.from_array(image)])["image"], is_upscaled=True) == ()
    assert compute_rmse(reband.restore(image, 2, sharpen=False), truth) < 0.4 * compute_rmse(
        image.repeat(2, 0).repeat(2, 1), truth
    )


def make_mosaic(image, pattern, gains=(0.5, 1, 0.7)):
    channels = np.tile(np.reshape(["RGB".index(name) for name in pattern], (2, 2)), image.shape[:2])
    return np.take_along_axis(image * np.array(gains), channels[: len(image), : image.shape[1], None], 2)[..., 0]


@pytest.mark.parametrize("pattern", ["RGGB", "GBRG"])
@pytest.mark.parametrize(("shape", "scale"), [((160, 192), 1), ((95, 97), 1), ((95, 97), 2)])
def test_a_bayer_mosaic_keeps_its_colours_and_is_denoised(pattern, shape, scale):
    truth = 200 + 12 * make_mosaic(ndimage.gaussian_filter(photograph(*shape), (1.5, 1.5, 0)), pattern)
    image = (truth + noise(shape, 150)).clip(0).astype(np.uint16)
    result = reband.restore(image, scale)
    for phase in (np.s_[y::2, x::2] for y, x in np.ndindex(2, 2)):
        assert result[phase].mean() == pytest.approx(image[phase].mean(), rel=0.01)
        assert scale > 1 or compute_rmse(result[phase], truth[phase]) < 90


def test_a_declared_colour_filter_array_is_restored_by_phase(cli):
    truth = np.tile(1000.0 + 300 * np.arange(9).reshape(3, 3), (48, 48))
    tags = [(33421, 3, 2, (3, 3), True), (33422, 1, 9, bytes([0, 1, 2] * 3), True)]
    tifffile.imwrite("a.tif", (truth + noise(truth.shape, 50)).astype(np.uint16), photometric="cfa", extratags=tags)
    cli("restore", "a.tif").assert_success()
    with tifffile.TiffFile("a_restored.tif") as tiff:
        assert compute_rmse(tiff.asarray(), truth) < 15
        assert tiff.pages.first.tags[33422].value == tags[1][3]


@pytest.mark.parametrize(
    "plane",
    [
        data.camera()[::2, ::2],
        data.grass(),
        noise((200, 200), 10),
        data.camera() + 20.0 * (np.arange(512) % 2)[:, None],
        (data.camera() > np.tile([[32, 160], [224, 96]], (256, 256))) * 255,
    ],
    ids=["aliased", "texture", "noise", "odd rows", "dither"],
)
def test_other_fine_patterns_are_no_mosaic(plane):
    assert not is_bayer_mosaic(plane)


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_a_fourth_frame_is_not_taken_for_alpha(cli, dtype):
    frames = np.stack([SCENE + noise(SCENE.shape, 20, seed) for seed in range(4)]).astype(dtype)
    frames[:, :3, :3] = 65535  # a saturated spot
    for array, axes in ((np.moveaxis(frames, 0, -1), None), (frames, "SYX"), (frames[:2], "SYX")):
        with pytest.raises(reband.RebandError, match="axes"):
            reband.restore(array, axes=axes)
    tifffile.imwrite("a.tif", np.moveaxis(frames, 0, -1), photometric="rgb")
    cli("restore", "a.tif").assert_error("axes", "YXT")
    cli("restore", "a.tif", "--axes", "YXT").assert_success()
    assert compute_rmse(tifffile.imread("a_restored.tif")[8:, :, 3], SCENE[8:]) < 14


@pytest.mark.parametrize(("dtype", "opaque"), [("uint16", 65535), ("float32", 1)])
def test_a_mask_or_a_ramp_is_alpha(dtype, opaque):
    for alpha in (grey() > 100, np.linspace(0, 1, 128) + np.zeros((96, 1)), np.full((96, 128), 0.5)):
        image = (np.dstack([noisy(photograph()) / 255, alpha]) * opaque).astype(dtype)
        np.testing.assert_array_equal(reband.restore(image)[..., 3], image[..., 3])
        np.testing.assert_array_equal(reband.restore(np.moveaxis(image, -1, 0), axes="SYX")[3], image[..., 3])


def test_a_plane_with_impulses_is_restored_as_it_is_alone():
    stack = np.stack([data.camera()[8 * index :][100:260, 150:342] for index in range(8)])
    expected, draws = reband.restore(np.delete(stack, 3, axis=0)), np.random.default_rng(0).random(stack.shape[1:])
    truth, stack[3] = stack[3].copy(), np.where(draws < 0.05, 255 * (draws < 0.025), stack[3])
    result = reband.restore(stack)
    np.testing.assert_array_equal(result[3], reband.restore(stack[3]))
    np.testing.assert_array_equal(np.delete(result, 3, axis=0), expected)
    assert psnr(result[3], truth) > 35


@pytest.mark.parametrize("offset", [0, 100])
@pytest.mark.parametrize(("shape", "scale"), [((128, 160), 1), ((128, 160), 2), ((128, 128, 3), 1)])
@pytest.mark.parametrize(("flux", "gain"), [(1.6, 660), (1, 825), (0.4, 1600)])
def test_a_saturating_detector_keeps_its_mean(flux, gain, shape, scale, offset):
    rng, (y, x, *_) = np.random.default_rng(0), np.indices(shape)
    photons = rng.poisson(flux * (1 + 0.4 * np.sin(x / 9) + 0.4 * np.cos(y / 7)))
    image = (offset + rng.gamma(photons + 1e-9, gain) + noise(shape, 10)).clip(0, 4095)
    assert np.mean(image == 4095) > 0.02
    assert reband.restore(image.astype(np.uint16), scale).mean() == pytest.approx(image.mean(), rel=0.02)


@pytest.mark.parametrize(("gain", "read_noise"), [(5, 1), (20, 1), (20, 3), (100, 10), (100, 25)])
@pytest.mark.parametrize("is_flat", [True, False])
def test_rare_photons_without_an_offset_keep_their_mean(gain, read_noise, is_flat):
    flux = np.ones((256, 256)) if is_flat else data.cell()[100:356, 100:356] * 1.0
    photons = np.random.default_rng(0).poisson(0.1 * flux / flux.mean())
    image = (gain * photons + noise(flux.shape, read_noise, 1)).round().clip(0).astype(np.uint16)
    assert reband.restore(image, dtype="float32").mean() == pytest.approx(image.mean(), rel=0.02)


@pytest.mark.parametrize("bits", [10, 12, 14])
@pytest.mark.parametrize("image", [photograph(48, 63), grey(48, 63)], ids=["colour", "grey"])
def test_packed_samples_keep_their_depth_and_brightness(cli, bits, image):
    max_value = 2**bits - 1
    pixels = (noisy(image * 1.3, 5) * (max_value / 255)).round().astype(np.uint16)
    tifffile.imwrite("a.tif", pixels, bitspersample=bits)
    cli("restore", "a.tif", "--scale", 2).assert_success()
    cli("restore", "a.tif", "--scale", 2, "-o", "b.png").assert_success()
    expected = reband.restore(pixels, 2).clip(0, max_value)
    with tifffile.TiffFile("a_restored.tif") as tiff:
        assert tiff.pages.first.bitspersample == bits
        np.testing.assert_array_equal(tiff.asarray(), expected)
    np.testing.assert_allclose(
        imagecodecs.png_decode(Path("b.png").read_bytes()), expected * (65535 / max_value), atol=1
    )


def test_a_group_4_scan_is_read(cli):
    Image.fromarray(grey() > 100).save("a.tif", compression="group4")
    cli("restore", "a.tif", "--strength", 0).assert_success()
    np.testing.assert_array_equal(np.asarray(Image.open("a_restored.tif")), 255 * (grey() > 100))
