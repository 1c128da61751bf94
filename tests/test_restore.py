import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scenes import grey, noise, noisy, photograph, psnr
from scipy import ndimage
from skimage import data

import reband
from reband.inference import pipeline
from reband.inference.tiles import plan_tiles


def resized(image, factor):
    size = (round(image.shape[1] * factor), round(image.shape[0] * factor))
    return np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BICUBIC))


@pytest.mark.parametrize(("clean", "gain"), [(data.astronaut(), 9.5), (data.camera(), 8.5)], ids=["colour", "grey"])
def test_denoises_a_photograph(clean, gain):
    image = noisy(clean, 25)
    assert psnr(reband.restore(image), clean) > psnr(image, clean) + gain


@pytest.mark.parametrize("scale", range(2, 9))
@pytest.mark.parametrize("scene", [photograph, grey])
def test_enlarges_better_than_bicubic(scene, scale):
    clean = scene(*[240 // scale * scale] * 2)
    small = noisy(resized(clean, 1 / scale), 15)
    assert psnr(reband.restore(small, scale), clean) > psnr(resized(small, scale), clean) + 0.5


@pytest.mark.parametrize("scale", [2, 4])
@pytest.mark.parametrize("clean", [data.astronaut(), data.camera()], ids=["colour", "grey"])
def test_enlarging_undoes_blur(clean, scale):
    small = resized(ndimage.gaussian_filter(clean, 0.7 * scale, axes=(0, 1)), 1 / scale)
    assert psnr(reband.restore(small, scale), clean) > psnr(resized(small, scale), clean) + 2


@given(
    st.integers(1, 40),
    st.integers(1, 40),
    st.sampled_from([(), (1,), (3,), (4,)]),
    st.sampled_from([1, 2, 3]),
)
def test_any_size_from_one_pixel(height, width, samples, scale):
    image = np.random.default_rng(0).integers(100, 140, (height, width, *samples), dtype=np.uint8)
    kept = image.copy()
    result = reband.restore(image, scale)
    assert (result.shape, result.dtype) == ((height * scale, width * scale, *samples), np.uint8)
    assert abs(result.mean() - image.mean()) < 3
    assert (image == kept).all()


@pytest.mark.parametrize(
    ("scene", "scale", "sigma", "strength"),
    [
        (grey, 1, 80, 1),
        (grey, 1, 5, 1),
        (photograph, 1, 40, 1),
        (photograph, 2, 30, 0.5),
        (grey, 3, 30, 1),
        (photograph, 4, 10, 1),
        (grey, 6, 20, 1),
    ],
)
def test_tiles_equal_the_whole_within_half_a_grey_level(scene, scale, sigma, strength, monkeypatch):
    image = noisy(scene(*((301, 275) if scale == 1 else (131, 157))), sigma)
    whole = reband.restore(image, scale, strength, dtype="float32")
    monkeypatch.setattr(pipeline.Pipeline, "tile_area", lambda *_: 200**2 if scale == 1 else 130**2)
    tiled = reband.restore(image, scale, strength, dtype="float32")
    assert 0 < np.abs(tiled - whole).max() < 0.5


def test_a_large_picture_gets_tiles_of_half_the_size():
    denoiser = pipeline.Pipeline.from_models((reband.models.load_model("colour-x1-white"),), 1)
    assert denoiser.tile_area(image_bytes=288_000_000) == denoiser.tile_area(image_bytes=12_000_000) // 2


@given(st.integers(1, 3000), st.integers(1, 3000), st.integers(300, 1000), st.sampled_from([0, 24, 48]))
def test_tile_plan_covers_once_and_keeps_to_its_area(height, width, side, margin):
    covered = np.zeros((height, width), np.uint8)
    for tile in plan_tiles(height, width, side**2, margin, 24):
        covered[tile.core] += 1
        assert covered[tile.window].size <= side**2
        assert covered[tile.window][tile.inner(1)].shape == covered[tile.core].shape
        for core, window, size in zip(tile.core, tile.window, (height, width), strict=True):
            assert core.start % 24 == 0
            assert (window.start, window.stop) == (max(0, core.start - margin), min(size, core.stop + margin))
    assert (covered == 1).all()


@given(st.integers(1, 100), st.integers(1, 5000))
def test_a_strip_that_fits_into_one_tile_is_not_cut(height, width):
    assert len(plan_tiles(height, width, max(height * width, 300**2), 56, 24)) == 1


@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [
        ("uint16", 16, 0),
        ("uint16", 1, 30000),
        (">u2", 257, 0),
        ("int8", 1, -128),
        ("int16", 100, -20000),
        ("int32", 4, 2**30),
        ("float16", 1, 0),
        ("float32", 1e-30, 0),
        ("float32", 2e36, -2.5e38),
        ("float64", 1e-3, 1e9),
        ("float64", 1e300, 0),
    ],
)
@pytest.mark.parametrize(("scene", "scale"), [(grey, 1), (photograph, 2)])
def test_the_range_comes_from_the_data(scene, scale, dtype, gain, offset):
    image = noisy(scene(48, 64))
    result = reband.restore((image * float(gain) + offset).astype(dtype), scale)
    assert result.dtype == dtype
    difference = ((result.astype(float) - offset) / gain).clip(0, 255) - reband.restore(image, scale)
    assert np.abs(difference).max() <= 1


def test_overshoot_is_clipped_not_wrapped():
    bars = np.where(np.arange(64) // 8 % 2, 250, 5) + np.zeros((32, 1))
    for dtype, gain in (("uint8", 1), ("uint16", 257), ("uint64", 2**56)):
        image = (noisy(bars, 2) * float(gain)).astype(dtype)
        result = reband.restore(image, 2).astype(float) / gain
        assert np.abs(result - bars.repeat(2, 0).repeat(2, 1)).max() < 150


@pytest.mark.parametrize("photons", [0.3, 2, 30])
@pytest.mark.parametrize("scale", [1, 2])
def test_photon_counts_keep_their_mean(photons, scale):
    expected = (grey(160, 160) / 255) ** 2 * photons
    counts = np.random.default_rng(0).poisson(expected).astype(np.uint16)
    result = reband.restore(counts, scale, dtype="float32")
    assert result.mean() == pytest.approx(counts.mean(), rel=0.01)
    assert np.std(result[::scale, ::scale] - expected) < 0.7 * np.std(counts - expected)


def test_very_sparse_counts_keep_their_mean():
    counts = np.random.default_rng(0).poisson(0.003, (200, 200))
    assert reband.restore(counts, dtype="float32").mean() == pytest.approx(counts.mean(), rel=0.01)


def test_a_dim_background_keeps_its_mean_beside_a_bright_object():
    scene = np.full((200, 200), 5.0)
    scene[:60, :60] = 500
    image = (scene + noise(scene.shape, 15)).astype(np.float32)
    result = reband.restore(image)
    assert result.mean() == pytest.approx(image.mean(), rel=1e-4)
    assert result[100:].mean() == pytest.approx(image[100:].mean(), rel=0.01)


@pytest.mark.parametrize("scale", [1, 2, 3])
@pytest.mark.parametrize(
    "value",
    [np.uint8(0), np.uint8([200, 30, 90]), np.uint16([200, 30, 90, 999]), np.int16(-7), np.float32(0.123)],
    ids=str,
)
def test_flat_stays_exactly_flat(value, scale):
    image = np.broadcast_to(value, (20, 30, *value.shape))
    assert (reband.restore(image, scale) == value).all()


def test_a_blank_frame_stays_blank():
    assert (reband.restore(np.stack([noisy(grey()), np.full_like(grey(), 9)]))[1] == 9).all()


@pytest.mark.parametrize("scale", [1, 2])
def test_nan_and_infinity_stay_where_they_were(scale):
    clean = photograph()
    image = noisy(clean).astype(np.float32)
    reference = reband.restore(image, scale)
    image[10, 10], image[40:70, 50:90], image[80, 5, 1] = np.inf, np.nan, np.nan
    result, spread = reband.restore(image, scale), image.repeat(scale, 0).repeat(scale, 1)
    assert (np.isnan(result) == np.isnan(spread)).all()
    assert (np.isinf(result) == np.isinf(spread)).all()
    assert psnr(result[np.isfinite(result)], reference[np.isfinite(result)]) > 40
    assert np.isnan(reband.restore(np.full((5, 5), np.nan), scale)).all()


def test_a_hot_pixel_does_not_upset_the_range():
    image = noisy(grey(160, 160)).astype(np.uint16) + 100
    reference = reband.restore(image).astype(int)
    image[5, 5] = 65535
    difference = np.abs(reband.restore(image) - reference)
    assert difference[40:].max() <= 1
    assert np.sort(difference.ravel())[-2] < 100


def test_sparse_bright_spots_keep_their_intensity():
    image = 100 + noise((200, 200), 5)
    image[50:53, 50:53] += 5000
    assert reband.restore(image)[48:55, 48:55].sum() == pytest.approx(image[48:55, 48:55].sum(), rel=0.01)


def test_statistics_span_the_stack_so_that_it_cannot_flicker():
    frame = noisy(grey()).astype(np.uint16) + 50
    flash = frame.copy()
    flash[:8, :8] = 600
    result = reband.restore(np.stack([frame, flash, frame]), axes="TYX")
    assert (result[0] == result[2]).all()
    assert (result[0, 80:] == result[1, 80:]).all()


@pytest.mark.parametrize("axes", ["CYX", "YXC"])
def test_channels_are_independent(axes):
    channels = [noisy(grey(), seed=seed).astype(np.uint16) * gain for seed, gain in enumerate([1, 200, 7])]
    result = reband.restore(np.stack(channels, axes.index("C")), axes=axes)
    assert (result == np.stack([reband.restore(channel) for channel in channels], axes.index("C"))).all()


def test_axes_tell_three_slices_from_planar_rgb():
    image = noisy(photograph())
    planar = image.transpose(2, 0, 1)
    assert (reband.restore(planar, axes="SYX") == reband.restore(image).transpose(2, 0, 1)).all()
    assert (reband.restore(planar, axes="ZYX") != reband.restore(planar, axes="SYX")).any()


@pytest.mark.parametrize("scale", [1, 2])
def test_grey_stored_as_rgb_stays_grey(scale):
    image = noisy(grey())
    assert (reband.restore(np.dstack([image] * 3), scale) == reband.restore(image, scale)[..., None]).all()


@pytest.mark.parametrize("scale", [1, 2, 4])
def test_hidden_colour_cannot_reach_visible_pixels(scale):
    alpha = (np.hypot(*np.ogrid[-32:32, -32:32]) < 20).astype(np.uint8) * 255
    visible = noisy(np.full((64, 64, 3), [200, 60, 40]), 4)
    results = [
        reband.restore(np.dstack([np.where(alpha[..., None], visible, np.uint8(hidden)), alpha]), scale)
        for hidden in ([0, 255, 0], [0, 0, 0])
    ]
    shown = results[0][..., 3] > 0
    assert (results[0][shown] == results[1][shown]).all()
    assert np.abs(results[0][shown][:, :3] - np.array([200, 60, 40])).max() < 20
    assert np.abs(results[0][..., 3] - resized(alpha, scale).astype(int)).mean() < 0.5


@pytest.mark.parametrize(("scale", "model"), [(1, None), (2, None), (3, None), (2, "grey-x1")])
def test_grain_returns_smoothly_as_strength_falls(scale, model):
    image = noisy(np.broadcast_to(np.linspace(90, 160, 64)[:, None], (64, 64)), 15)
    results = [reband.restore(image, scale, strength, model, dtype="float32") for strength in (0, 0.5, 1)]
    grain = [result.std(axis=1).mean() for result in results]
    assert grain[0] == pytest.approx(resized(image, scale).std(axis=1).mean(), rel=0.05)
    assert grain[2] < 0.25 * grain[0]
    np.testing.assert_allclose(results[1], (results[0] + results[2]) / 2, atol=0.01)


def test_strength_zero_is_the_very_input():
    image = noise((9, 9, 3), 1)
    assert (reband.restore(image, strength=0) == image).all()


def test_a_named_model_takes_any_channels_and_brings_its_scale():
    clean = photograph()
    assert psnr(reband.restore(noisy(clean), model="grey-x1"), clean) > 27
    assert psnr(reband.restore(noisy(grey()), model="colour-x1"), grey()) > 24
    assert reband.restore(clean, model="colour-x2").shape == (192, 256, 3)


@pytest.mark.parametrize(
    ("image", "options", "cause"),
    [
        (np.zeros(5), {}, "height and a width"),
        (np.zeros((0, 5)), {}, "height and a width"),
        (np.zeros((5, 5), complex), {}, "complex128"),
        (np.zeros((64, 64, 7)), {}, "give axes"),
        (np.zeros((5, 5)), {"axes": "ZYX"}, "do not match"),
        (np.zeros((5, 5)), {"axes": "YY"}, "expected Y, X"),
        (np.zeros((5, 5)), {"scale": 9}, "scale"),
        (np.zeros((5, 5)), {"scale": 1.5}, "scale"),
        (np.zeros((5, 5)), {"strength": float("nan")}, "strength"),
        (np.zeros((5, 5)), {"model": "nothing"}, "grey-x1"),
    ],
)
def test_bad_input_names_its_cause(image, options, cause):
    with pytest.raises(reband.RebandError, match=cause):
        reband.restore(image, **options)


@pytest.mark.parametrize(("marker", "rows"), [(-9999, 10), (np.finfo(np.float32).min, 60), (65535, 1)])
def test_no_data_markers_do_not_upset_the_range(marker, rows):
    image = noisy(grey(160, 96)).astype(np.float32)
    reference = reband.restore(image)
    image[:rows] = marker
    result = reband.restore(image)
    assert np.abs(result - reference)[120:].max() < 1
    np.testing.assert_allclose(result[:rows], marker, rtol=0.02)


def test_an_empty_colour_stays_empty():
    image = noisy(photograph()) * np.uint8([0, 1, 1])
    assert not reband.restore(image, 2)[..., 0].any()


def test_nan_in_or_under_alpha_does_not_spread():
    image = np.dstack([photograph(24, 32) / 255, np.ones((24, 32))])
    image[5, 5, 3], image[15:] = np.nan, [np.nan, np.nan, np.nan, 0]
    assert np.isnan(reband.restore(image, 2)).sum(axis=(0, 1)).tolist() == [0, 0, 0, 4]
