import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scenes import grey, photograph, psnr
from scipy import ndimage
from skimage import color, transform

from reband import degrade
from reband.errors import RebandError

FLAT = np.full((1, 3, 200, 200), 0.4)
EVERY_KIND = [
    degrade.GaussianBlur(sigma=(0, 3)),
    degrade.AnisotropicBlur(along=(1, 2), across=0.5),
    degrade.KernelBlur(kernels=[[[1, 2, 0]], [[0, 1, 5]]]),
    degrade.ColourBlur(sigma=(0.5, 2)),
    degrade.Bicubic(factor=3),
    degrade.Area(factor=3),
    degrade.Decimate(factor=2),
    degrade.GaussianNoise(sigma={"log": (0.01, 0.1)}, chance=0.5),
    degrade.PoissonGaussianNoise(gain=0.01, sigma=0.02),
    degrade.Speckle(sigma=0.1),
    degrade.SaltAndPepper(share=0.2),
    degrade.RepairedImpulses(share=0.2),
    degrade.RepairedImpulses(share=(0, 0.1), whole_pixels=False),
    degrade.CountNoise(rate=0.1),
    degrade.CameraNoise(sigma=0.05),
    degrade.RawNoise(gain=0.003),
    degrade.ProcessedNoise(noise=degrade.CameraNoise(sigma=0.05)),
    degrade.Jpeg(quality=(30, 90)),
    degrade.Jpeg(quality=70, shift=(0, 16)),
    degrade.Webp(quality=(30, 90)),
    degrade.Quantise(),
    degrade.Darken(black=0.1, gamma=(1, 2)),
    degrade.Saturate(factor=(0, 3)),
    degrade.Enlarged(factor=(1, 3), steps=[degrade.GaussianNoise(sigma=0.1)]),
    degrade.Sharpen(amount=(0, 2)),
    degrade.Streaks(sigma=0.1, length=(1, 50)),
    degrade.Streaks(sigma=0.1, length=1000, vertical=True),
    degrade.PixelZoom(factor=3),
    degrade.ResampledNoise(factor=(0.5, 2), sharpening=(0, 1), steps=[degrade.GaussianNoise(sigma=0.1)]),
    degrade.OneOf(steps=[degrade.Bicubic(factor=2), degrade.Area(factor=2)]),
    degrade.ToneMappedNoise(rolloff=(0.01, 0.3), steps=[degrade.GaussianNoise(sigma=0.1)]),
    degrade.Chain(steps=[]),
    degrade.Chain(steps=[degrade.Bicubic(factor=2), degrade.GaussianNoise(sigma=0.1)]),
]


def planes(image):
    return np.atleast_3d(image).transpose(2, 0, 1) / 255


@pytest.mark.parametrize("step", EVERY_KIND, ids=lambda step: step.kind)
@given(shape=st.tuples(st.integers(1, 3), st.sampled_from([1, 3]), st.integers(1, 19), st.integers(1, 19)))
def test_one_seed_gives_one_result_in_numpy_and_torch(step, shape):
    batch = np.random.default_rng(0).random(shape)
    kept = batch.copy()
    result = step(batch, seed=1)
    assert result.shape == (*shape[:2], *(-(-side // step.reduction) for side in shape[2:]))
    assert not np.shares_memory(result, batch)
    # JPEG rounds values that lie exactly halfway, which the two libraries reach from either side.
    difference = np.abs(step(torch.from_numpy(batch), seed=1).numpy() - result)
    assert difference.mean() < (0.02 if step.kind == "jpeg" else 1e-9)
    assert (step(batch, seed=1) == result).all()
    assert (batch == kept).all()
    assert step(batch[0].astype(np.float32)).dtype == np.float32


@pytest.mark.parametrize("factor", [2, 3, 4])
def test_area_reduction_is_scikit_images_local_mean(factor):
    image = planes(photograph(24, 36))
    expected = transform.downscale_local_mean(image, (1, factor, factor))
    np.testing.assert_allclose(degrade.Area(factor=factor)(image), expected)


@pytest.mark.parametrize(("linear", "kind"), [(False, Image.Resampling.BICUBIC), (True, Image.Resampling.BILINEAR)])
def test_an_earlier_enlargement_is_pillows_away_from_the_borders(linear, kind):
    image = planes(grey(48, 60)).astype(np.float32)
    expected = Image.fromarray(image[0]).resize((40, 32), Image.Resampling.BICUBIC).resize((60, 48), kind)
    result = degrade.Enlarged(factor=1.5, linear=linear)(image)[0]
    np.testing.assert_allclose(result[6:-6, 6:-6], np.asarray(expected)[6:-6, 6:-6], atol=1e-5)


def test_noise_before_an_enlargement_is_shared_by_neighbours():
    step = degrade.Enlarged(factor=4, steps=[degrade.GaussianNoise(sigma=0.1)])
    noise = step(FLAT, seed=0) - FLAT
    assert noise.std() == pytest.approx(0.082, rel=0.05)  # cubic interpolation keeps 0.815 of the variance each way
    assert np.diff(noise).std() < 0.5 * noise.std()
    with pytest.raises(ValueError, match="cannot change the size"):
        degrade.Enlarged(factor=2, steps=[degrade.Bicubic(factor=2)])


@pytest.mark.parametrize("whole_pixels", [True, False])
@pytest.mark.parametrize("offset", [0, 1])
def test_repaired_impulses_change_their_share_of_the_values_and_those_only_slightly(whole_pixels, offset):
    image = planes(photograph(96, 96)) + offset
    result = degrade.RepairedImpulses(share=0.2, whole_pixels=whole_pixels)(image, seed=0)
    changed = result != image
    assert changed.mean() == pytest.approx(0.2, abs=0.02)
    assert changed.any(axis=0).mean() == pytest.approx(0.2 if whole_pixels else 1 - 0.8**3, abs=0.02)
    assert np.abs(result - image)[changed].mean() < 0.2 * image.std()


def test_colour_blur_blurs_only_scikit_images_chroma():
    image = 0.25 + planes(photograph(20, 30)) / 2  # so that nothing is clipped
    expected = color.rgb2ypbpr(image, channel_axis=0)
    expected[1:] = ndimage.gaussian_filter(expected[1:], 2, radius=6, axes=(1, 2))
    result = degrade.ColourBlur(sigma=2)(image)
    np.testing.assert_allclose(color.rgb2ypbpr(result, channel_axis=0), expected, atol=1e-6)
    np.testing.assert_allclose(degrade.ColourBlur(sigma=2)(image[:1]), image[:1])


def test_a_cameras_processing_changes_only_the_noise_and_spares_it_in_texture():
    scene = FLAT.copy()
    scene[..., 100::4] = 0.8
    silent = degrade.ProcessedNoise(noise=degrade.PoissonGaussianNoise(gain=0, sigma=0))
    np.testing.assert_allclose(silent(scene, seed=0), scene, atol=1e-5)
    white = degrade.PoissonGaussianNoise(gain=0, sigma=0.02)
    noise = degrade.ProcessedNoise(noise=white, smoothing=2, colour_size=2, sharpening=0)(scene, seed=0) - scene
    brightness = noise[0].mean(axis=0)
    assert brightness[:, 110:].std() == pytest.approx(0.02 / 3**0.5, rel=0.05)
    assert brightness[:, :90].std() < 0.5 * brightness[:, 110:].std()
    # A Gaussian of width s leaves 1 / (4 pi s^2) of white noise's variance.
    assert (noise[0] - brightness).var() == pytest.approx(0.02**2 * 2 / 3 / (16 * np.pi), rel=0.15)


@pytest.mark.parametrize("sigma", [0.5, 2, 7])
def test_gaussian_blurs_agree_with_scipy(sigma):
    image = planes(photograph(20, 30))
    expected = ndimage.gaussian_filter(image, sigma, radius=int(np.ceil(3 * sigma)), axes=(1, 2))
    np.testing.assert_allclose(degrade.GaussianBlur(sigma=sigma)(image), expected, atol=1e-12)
    np.testing.assert_allclose(degrade.AnisotropicBlur(along=sigma, across=sigma)(image), expected, atol=1e-12)


def test_anisotropic_blur_has_the_covariance_asked_for():
    point = np.zeros((1, 41, 41))
    point[0, 20, 20] = 1
    kernel = degrade.AnisotropicBlur(along=3, across=1, angle=45)(point)[0].clip(0)
    covariance = np.cov(np.mgrid[:41, :41].reshape(2, -1), aweights=kernel.ravel(), bias=True)
    np.testing.assert_allclose(covariance, [[5, 4], [4, 5]], atol=0.02)


def test_given_kernel_agrees_with_scipy():
    image, kernel = planes(grey(20, 30)), np.random.default_rng(0).random((3, 5))
    expected = ndimage.convolve(image[0], kernel / kernel.sum())
    np.testing.assert_allclose(degrade.KernelBlur(kernels=[kernel])(image)[0], expected, atol=1e-12)


@pytest.mark.parametrize("factor", [2, 3, 4, 8])
def test_bicubic_is_pillows_on_an_image_mirrored_as_matlab_does(factor):
    image = grey(48, 72).astype(np.float32)
    padded = Image.fromarray(np.pad(image, 2 * factor, mode="symmetric"))
    expected = np.asarray(padded.resize((72 // factor + 4, 48 // factor + 4), Image.Resampling.BICUBIC))
    np.testing.assert_allclose(degrade.Bicubic(factor=factor)(image[None])[0], expected[2:-2, 2:-2], atol=1e-3)
    assert (degrade.Decimate(factor=factor)(image[None])[0] == image[::factor, ::factor]).all()


@pytest.mark.parametrize("factor", [2, 3, 4])
def test_bicubic_without_antialiasing_is_pillows_interpolation_at_the_new_centres(factor):
    image = np.random.default_rng(0).random((48, 72), np.float32)
    size, scaling = (72 // factor, 48 // factor), (factor, 0, 0, 0, factor, 0)
    if factor % 2:
        expected = np.asarray(Image.fromarray(image).transform(size, Image.Transform.AFFINE, scaling))
    else:
        shifted = Image.fromarray(image).resize((71, 47), Image.Resampling.BICUBIC, box=(0.5, 0.5, 71.5, 47.5))
        expected = np.asarray(shifted)[factor // 2 - 1 :: factor, factor // 2 - 1 :: factor]
    reduced = degrade.Bicubic(factor=factor, antialias=False)(image[None])[0]
    np.testing.assert_allclose(reduced[1:-1, 1:-1], expected[1:-1, 1:-1], atol=1e-5)


@pytest.mark.parametrize(
    ("step", "mean", "variance"),
    [
        (degrade.GaussianNoise(sigma=0.3), 0.4, 0.09),
        (degrade.PoissonGaussianNoise(gain=0.05, sigma=0.1), 0.4, 0.05 * 0.4 + 0.01),
        (degrade.Speckle(sigma=0.5), 0.4, 0.04),
        (degrade.CountNoise(rate=0.1), 0.5, 0.1),
        (degrade.CameraNoise(sigma=0.1, chroma=0, grain_size=0.7, slope=0.5), 0.4, 0.01 * 0.5 / 0.6),
    ],
)
def test_noise_has_its_stated_moments(step, mean, variance):
    result = step(FLAT, seed=0)
    assert result.mean() == pytest.approx(mean, abs=0.005)
    assert result.var() == pytest.approx(variance, rel=0.04)


def test_salt_and_pepper_hits_whole_pixels():
    result = degrade.SaltAndPepper(share=0.2)(FLAT[..., :120], seed=0)
    assert (result == result[:, :1]).all()
    assert [(result == value).mean() for value in (0, 1)] == pytest.approx([0.1, 0.1], abs=0.01)


def test_camera_noise_has_a_gaussian_correlation():
    result = degrade.CameraNoise(sigma=0.1, chroma=0, grain_size=1)(FLAT, seed=0)[0, 0]
    neighbours = np.corrcoef(result[:, 1:].ravel(), result[:, :-1].ravel())[0, 1]
    assert neighbours == pytest.approx(np.exp(-1 / 4), abs=0.02)


@pytest.mark.parametrize("quality", [20, 60, 85])
@pytest.mark.parametrize(("image", "subsample"), [(grey(), False), (photograph(), False), (photograph(), True)])
def test_jpeg_agrees_with_libjpeg(image, subsample, quality):
    file = io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", quality=quality, subsampling=2 if subsample else 0)
    expected = planes(Image.open(file)) * 255
    result = degrade.Jpeg(quality=quality, subsample=subsample)(planes(image)) * 255
    assert psnr(result, expected) > psnr(planes(image) * 255, expected) + 6


def test_a_shifted_jpeg_is_a_crop_of_libjpegs():
    image, file = photograph(), io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", quality=40)
    expected, cropped = planes(Image.open(file))[:, 5:, 5:] * 255, planes(image)[:, 5:, 5:]
    shifted, unshifted = (degrade.Jpeg(quality=40, shift=shift)(cropped) * 255 for shift in (5, 0))
    inner = np.s_[:, 12:, 12:]  # the first blocks have lost some of their pixels
    assert psnr(shifted[inner], expected[inner]) > psnr(unshifted[inner], expected[inner]) + 8


@pytest.mark.parametrize("quality", [20, 85, 100])
@pytest.mark.parametrize("image", [grey(), photograph()])
def test_webp_is_what_pillow_saves(image, quality):
    file = io.BytesIO()
    Image.fromarray(image).save(file, "WEBP", quality=quality)
    expected = planes(Image.open(file).convert(Image.fromarray(image).mode))
    np.testing.assert_allclose(degrade.Webp(quality=quality)(planes(image)), expected, atol=1.01 / 255)


@pytest.mark.parametrize(("shape", "cause"), [((2, 8, 8), "1 or 3 channels"), ((1, 1, 16384), "up to 16383 px")])
def test_webp_refuses_what_it_cannot_hold(shape, cause):
    with pytest.raises(RebandError, match=cause):
        degrade.Webp(quality=80)(np.zeros(shape))


def test_ranges_and_chances_are_drawn_for_each_sample():
    result = degrade.GaussianNoise(sigma=(0.1, 0.3), chance=0.5)(np.zeros((400, 1, 32, 32)), seed=0)
    sigmas = result.std(axis=(1, 2, 3))
    assert (sigmas == 0).mean() == pytest.approx(0.5, abs=0.08)
    assert np.quantile(sigmas[sigmas > 0], [0, 0.5, 1]) == pytest.approx([0.1, 0.2, 0.3], abs=0.025)


@pytest.mark.parametrize("sigma", [-1, (2, 1), (1, 2, 3), "wide", {"log": (0, 1)}, float("nan")])
def test_bad_ranges_are_refused(sigma):
    with pytest.raises(ValueError, match="sigma"):
        degrade.GaussianNoise(sigma=sigma)


def test_raw_noise_is_shot_noise_seen_through_the_tone_curve():
    plain = {"read": 0, "detail": 0, "balance": 1, "saturation": 1}
    flat = np.full((1, 3, 200, 200), 0.5, np.float32)
    assert np.abs(degrade.RawNoise(gain=0)(flat, seed=0) - flat).max() < 1e-5
    green = degrade.RawNoise(gain=1e-4, **plain)(flat, seed=0)[0, 1]
    light, slope = 0.53**2.2 - 0.06**2.2, 1 / (2.2 * 0.53**1.2 * 0.94)
    # Half of the green pixels are measured, and the others are the mean of four.
    assert green.var() == pytest.approx(1e-4 * light * slope**2 * (1 + 1 / 4) / 2, rel=0.05)


def test_sharpen_is_an_unsharp_mask():
    image = planes(grey())
    expected = image + 0.8 * (image - ndimage.gaussian_filter(image, (0, 1, 1), radius=3))
    np.testing.assert_allclose(degrade.Sharpen(amount=0.8, sigma=1)(image), expected, atol=1e-9)


@pytest.mark.parametrize("vertical", [False, True])
@pytest.mark.parametrize("exponent", [1, 2])
def test_streaks_have_the_stated_autocorrelation(vertical, exponent):
    step = degrade.Streaks(sigma=0.1, length=5, exponent=exponent, vertical=vertical)
    field = step(np.zeros((8, 1, 200, 200)), seed=0)
    field = field.mT if vertical else field
    assert field.std() == pytest.approx(0.1, rel=0.02)
    for lag in (1, 3, 8):
        correlation = np.mean(field[..., lag:] * field[..., :-lag]) / 0.01
        assert correlation == pytest.approx(np.exp(-((lag / 5) ** exponent)), abs=0.03)
    assert abs(np.mean(field[..., 1:, :] * field[..., :-1, :])) < 0.0003


def test_pixel_zoom_repeats_pixels():
    image = planes(grey(12, 18))
    assert (degrade.PixelZoom(factor=3)(image) == np.kron(image[:, :4, :6], np.ones((1, 3, 3)))).all()


def test_resampled_noise_is_coarser_and_leaves_the_scene_sharp():
    image = planes(grey(200, 200))
    assert (degrade.ResampledNoise(factor=2, sharpening=1, steps=[])(image) == image).all()
    error = degrade.ResampledNoise(factor=2, steps=[degrade.GaussianNoise(sigma=0.1)])(image, seed=0) - image
    assert np.corrcoef(error[..., 1:].ravel(), error[..., :-1].ravel())[0, 1] > 0.6


@pytest.mark.parametrize(("level", "expected"), [(0, 0), (0.1, 0.05), (0.5, 0.1), (1, 0)])
def test_tone_mapped_noise_fades_at_both_ends(level, expected):
    step = degrade.ToneMappedNoise(rolloff=0.2, steps=[degrade.GaussianNoise(sigma=0.1)])
    assert step(np.full_like(FLAT, level), seed=0).std() == pytest.approx(expected, rel=0.02)


def test_one_of_chooses_per_sample_until_it_is_drawn():
    step = degrade.OneOf(steps=[degrade.Darken(gain=0, offset=offset) for offset in (0.25, 0.5)])
    batch = np.zeros((400, 1, 1, 1))
    assert np.mean(step(batch, seed=0) == 0.25) == pytest.approx(0.5, abs=0.08)
    assert len(np.unique(step.drawn(np.random.default_rng(0))(batch, seed=0))) == 1
    with pytest.raises(ValueError, match="same reduction"):
        degrade.OneOf(steps=[degrade.Area(factor=2), degrade.Area(factor=3)])
