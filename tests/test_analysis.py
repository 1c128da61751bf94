import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from scenes import grey, noise, noisy, photograph, psnr
from scipy import ndimage
from skimage import data

import reband
from reband import degrade
from reband.estimation.noise_spectrum import fit_noise_spectrum
from reband.evaluation.inspection import Inspection, name_channel_groups
from reband.image.image import Image as RebandImage
from reband.inference.plan import RestorationPlan
from reband.inference.settings import Settings
from reband.ops.inpainting import inpaint

PHOTOGRAPHS = [
    data.camera(),
    data.coins(),
    data.moon(),
    data.astronaut()[..., 1],
    data.coffee()[..., 0],
    data.chelsea()[..., 0],
]


def layer_of(image):
    return name_channel_groups([RebandImage.from_array(image)])["image"]


def inspected(image, scale=1):
    return Inspection.of("image", layer_of(image), Settings(scale), measure_removed=False)


def repaired(image):
    group = layer_of(image)
    tile = group.source.astype(np.float32)
    RestorationPlan.of(group, Settings()).repair(tile)
    return tile.transpose(1, 2, 0).reshape(image.shape)


def degraded(image, *steps):
    batch = np.atleast_3d(image).transpose(2, 0, 1) / np.float32(255)
    result = degrade.Chain(steps=[*steps, degrade.Quantise()])(batch, seed=0)
    return (result.transpose(1, 2, 0) * 255).round().astype(np.uint8).squeeze()


@pytest.mark.parametrize(("gain", "sigma"), [(0, 8), (0, 60), (0.5, 2), (3, 0), (2, 10)])
def test_the_fitted_variance_at_mid_grey_is_within_a_tenth(gain, sigma):
    step = degrade.PoissonGaussianNoise(gain=gain / 255, sigma=sigma / 255)
    fits = [inspected(degraded(clean, step)).channels[0] for clean in PHOTOGRAPHS]
    errors = [abs((fit.gain * 128 + fit.floor) / (gain * 128 + sigma**2) - 1) for fit in fits]
    assert np.median(errors) < 0.1


@given(st.floats(1e-20, 1e20, allow_subnormal=False), st.floats(-100, 100, allow_subnormal=False))
def test_noise_is_in_the_images_own_units(unit, offset):
    image = np.linspace(0, 200, 128) + noise((128, 128), 10)
    assert inspected((image + offset) * unit).sigma == pytest.approx(10 * unit, rel=0.06)


def test_correlated_noise_is_measured_whole():
    grain = ndimage.gaussian_filter(noise((512, 512), 40), 0.8)
    found = inspected(data.moon() + grain)
    assert found.correlated
    assert found.sigma == pytest.approx(grain.std(), rel=0.15)


def recoded(image, quality, format="JPEG"):
    file = io.BytesIO()
    Image.fromarray(image).save(file, format, quality=quality)
    return np.asarray(Image.open(file))


def tinted(texture):
    return (texture[..., None] * [1, 0.85, 0.7]).round().astype(np.uint8)


HALVED = degrade.Bicubic(factor=2)


def night_with_a_lamp():
    image = degraded(data.astronaut(), HALVED, degrade.Darken(gain=0.1, offset=0.02))
    image[:40, :40] = 200
    return image


@pytest.mark.parametrize(
    ("make", "scale", "model"),
    [
        (lambda: noisy(data.coffee(), 10), 1, "colour-x1-white"),
        (lambda: noisy(data.camera(), 15), 1, "grey-x1-white"),
        (lambda: np.random.default_rng(0).poisson(data.cell() / 8), 1, "grey-x1-shot"),
        (lambda: degraded(data.coffee(), degrade.RawNoise(gain=0.005)), 1, "colour-x1-camera"),
        (lambda: recoded(noisy(data.coffee(), 5), 80), 1, "colour-x1-faint"),
        (lambda: degraded(night_with_a_lamp(), degrade.Speckle(sigma=0.1)), 2, "colour-x2-white"),
        (lambda: degraded(data.astronaut(), HALVED), 2, "colour-x2-clean"),
        (lambda: degraded(data.astronaut(), HALVED, degrade.Speckle(sigma=0.1)), 2, "colour-x2-white"),
        (lambda: recoded(degraded(data.astronaut(), HALVED), 60), 4, "colour-x4-camera"),
        (lambda: recoded(degraded(data.astronaut(), HALVED), 75, "WEBP"), 2, "colour-x2-camera"),
        (lambda: recoded(degraded(data.coffee(), HALVED), 50, "WEBP"), 4, "colour-x4-camera"),
        (lambda: np.asarray(Image.fromarray(data.coffee()[::6, ::6]).resize((400, 268))), 2, "colour-x2-soft"),
        (lambda: degraded(data.astronaut(), degrade.GaussianBlur(sigma=2), HALVED), 4, "colour-x4-soft"),
        (lambda: degraded(data.astronaut(), degrade.GaussianBlur(sigma=1.4), HALVED), 2, "colour-x2-soft"),
        (lambda: noisy(degraded(data.coffee(), degrade.GaussianBlur(sigma=1.4), HALVED), 2), 2, "colour-x2-soft"),
        (lambda: noisy(degraded(data.coffee(), HALVED), 5), 2, "colour-x2-white"),
        (lambda: noisy(data.coffee(), 10), 4, "colour-x4-white"),
        (lambda: with_grain(data.coffee(), 8, 0.6), 1, "colour-x1-grain"),
        (lambda: recoded(with_grain(data.coffee(), 8, 0.6), 85), 1, "colour-x1-grain"),
        (lambda: noisy(photograph(12, 12)), 1, "colour-x1-white"),
        (lambda: tinted(data.gravel()), 2, "colour-x2-clean"),
        (lambda: degraded(tinted(data.gravel()), degrade.RawNoise(gain=0.01)), 2, "colour-x2-camera"),
    ],
)
def test_the_image_chooses_its_model(make, scale, model):
    assert inspected(make(), scale).models[0] == model


def with_grain(clean, sigma, size):
    grain = ndimage.gaussian_filter(noise(clean.shape[:2], 1), size)
    return stored(np.atleast_3d(clean) + sigma * grain[..., None] / grain.std())


def gain_over_bicubic(image, scale, truth):
    plain = np.asarray(Image.fromarray(image).resize(truth.shape[1::-1], Image.Resampling.BICUBIC))
    return psnr(reband.restore(image, scale), truth) - psnr(plain, truth)


def stored(values):
    return values.round().clip(0, 255).astype(np.uint8).squeeze()


@pytest.mark.parametrize("clean", [data.astronaut(), data.coffee(), data.rocket()], ids=range(3))
@pytest.mark.parametrize(
    "degrade_image",
    [
        lambda clean: with_grain(clean, 5, 0),
        lambda clean: with_grain(clean, 14, 0.7),
        lambda clean: with_grain(clean[..., 1], 14, 0.7),
        lambda clean: stored(clean + noise(clean.shape, 20) * (1 - clean / 160).clip(0)),
        lambda clean: stored(clean + noise(clean.shape, 15) * np.linspace(-0.3, 1, clean.shape[1]).clip(0)[:, None]),
        lambda clean: np.vstack([clean[:48, :, 1], noisy(clean[48:, :, 1], 15)]),
    ],
    ids=["fine grain", "film", "grey film", "shadows", "one side", "grey below"],
)
def test_enlarging_removes_noise_that_spares_the_colour_or_a_part_of_the_frame(clean, degrade_image):
    clean = clean[:400, :512]
    degraded_image = degrade_image(degraded(clean, HALVED))
    truth = clean if degraded_image.ndim == 3 else clean[..., 1]
    assert gain_over_bicubic(degraded_image, 2, truth) > 0.5


@pytest.mark.parametrize("clean", [data.astronaut(), data.coffee()], ids=range(2))
@pytest.mark.parametrize("earlier", ["a smooth part", "enlarged"])
def test_enlarging_removes_a_cameras_noise_that_is_uneven_or_was_enlarged(clean, earlier):
    clean = clean[:384, :384]
    if earlier == "enlarged":
        small = Image.fromarray(degraded(clean, degrade.Bicubic(factor=3), degrade.RawNoise(gain=0.01)))
        degraded_image = np.asarray(small.resize((192, 192), Image.Resampling.BICUBIC))
    else:
        clean = np.vstack([np.broadcast_to(stored(np.linspace(20, 200, 384))[:, None], (64, 384, 3)), clean[64:]])
        degraded_image = np.vstack(
            [degraded(clean, HALVED)[:32], degraded(clean, HALVED, degrade.RawNoise(gain=0.01))[32:]]
        )
    assert gain_over_bicubic(degraded_image, 2, clean) > 1


@pytest.mark.parametrize(
    ("clean", "scale"),
    [(data.coffee(), 2), (data.camera(), 2), (data.astronaut(), 4), (data.coffee(), 4), (data.camera(), 4)],
    ids=range(5),
)
def test_enlarging_does_not_sharpen_what_a_reduction_aliased(clean, scale):
    clean = clean[:400, :512]
    aliased = degraded(clean, degrade.Bicubic(factor=scale, antialias=False))
    assert gain_over_bicubic(aliased, scale, clean) > 0.3


@pytest.mark.parametrize("scale", [1, 2, 4])
@pytest.mark.parametrize("growth", [0, 1], ids=["even", "shot"])
def test_noise_that_neighbours_share_a_little_is_removed_too(scale, growth):
    clean = data.camera() // 2 + 30
    reduced = degraded(clean, degrade.Bicubic(factor=scale))
    degraded_image = stored(
        reduced + ndimage.gaussian_filter(noise(reduced.shape, 30), 0.5) * (reduced / 100) ** growth
    )
    assert gain_over_bicubic(degraded_image, scale, clean) > (4 if scale == 1 else 2)


@pytest.mark.parametrize(("format", "cut"), [("WEBP", 0), ("JPEG", 3)])
def test_a_webp_or_a_cropped_jpeg_loses_some_of_its_artefacts(format, cut):
    clean = degraded(data.astronaut(), HALVED)
    image, clean = recoded(clean, 70, format)[cut:, cut:], clean[cut:, cut:]
    assert psnr(reband.restore(image), clean) > psnr(image, clean) + 0.2


@pytest.mark.parametrize("quarters", [0, 1])
def test_one_pixel_rulings_are_not_noise(quarters):
    rulings = np.rot90(np.tile(np.uint8([0, 255]), (128, 64)), quarters)
    assert np.abs(reband.restore(rulings) - rulings.astype(int)).mean() < 1


def test_strong_grain_on_a_dim_scene_is_not_taken_for_white_noise():
    clean = stored(100 + data.coffee() / 8)
    grainy = with_grain(clean, 8, 0)
    assert inspected(grainy).condition == "grain"
    assert psnr(reband.restore(grainy), clean) > psnr(grainy, clean) + 8


@pytest.mark.parametrize("sigma", [0, 2.5])
@pytest.mark.parametrize("clean", [data.coffee(), data.camera()], ids=["colour", "grey"])
def test_inspect_tells_the_findings_that_restoring_acts_on(clean, sigma):
    image = noisy(clean, sigma)
    told, used = inspected(image).estimate, RestorationPlan.of(layer_of(image), Settings()).estimate
    assert (told.impulses, told.noise) == (used.impulses, used.noise)


@given(st.integers(0, 7), st.integers(0, 7), st.integers(0, 3))
def test_jpegs_blocks_are_found_after_cropping_and_turning(top, left, quarters):
    clean = degraded(data.astronaut(), HALVED)
    for image, compressed in ((recoded(clean, 70), True), (clean, False)):
        assert inspected(np.rot90(image[top:, left:], quarters)).estimate.compressed == compressed


@pytest.mark.parametrize(
    ("step", "least"),
    [
        (degrade.SaltAndPepper(share=0.2), 31),
        (degrade.SaltAndPepper(share=0.01), 43),
        (degrade.CountNoise(rate=0.1), 33),
    ],
)
@pytest.mark.parametrize("clean", [data.coffee()[:256, :320], data.camera()[:256, :320]], ids=["colour", "grey"])
def test_impulses_alone_are_repaired(clean, step, least):
    image = degraded(clean, step)
    result = repaired(image)
    assert psnr(result, clean) > least
    assert (result == image)[(image > 0) & (image < 255)].all()
    assert psnr(reband.restore(image), clean) > psnr(ndimage.median_filter(image, (3, 3, 1)[: image.ndim]), clean) + 2


def test_hot_and_dead_pixels_go_unless_they_are_wanted():
    clean = ndimage.gaussian_filter(grey(200, 200).astype(float), 3) * 8 + 1000
    image = (clean + noise(clean.shape, 10)).astype(np.uint16)
    indices = ([20, 90, 150], [170, 30, 111])
    image[indices] = [65535, 0, 4000]
    assert np.abs(reband.restore(image) - clean)[indices].max() < 40
    assert reband.restore(image, repair=False)[20, 170] > 60000
    assert reband.restore(image, strength=0.5)[20, 170] == pytest.approx((65535 + clean[20, 170]) / 2, rel=0.01)


@pytest.mark.parametrize("share", [0.05, 0.2, 0.4])
def test_impulses_that_meet_by_chance_are_repaired_too(share):
    clean = data.coffee() // 2 + 64
    assert np.isin(repaired(degraded(clean, degrade.SaltAndPepper(share=share))), [0, 255]).mean() < 5e-5


@pytest.mark.parametrize("share", [0.01, 0.06])
def test_thin_black_and_white_lines_survive_among_impulses(share):
    clean = data.moon()[:128, :128].copy()
    clean[40], clean[:, 70] = 255, 0
    result = repaired(degraded(clean, degrade.SaltAndPepper(share=share)))
    assert psnr(result, clean) > 33
    assert np.median(result[40]) - np.median(result[:, 70]) == 255


def test_scattered_gaps_do_not_hide_the_noise():
    image = grey(128, 128) + noise((128, 128), 20)
    image[::20] = np.nan
    assert inspected(image).sigma == pytest.approx(20, rel=0.1)


def stars(width):
    points = np.zeros((256, 256))
    points[*np.random.default_rng(0).integers(256, size=(2, 60))] = np.geomspace(300, 30000, 60)
    return (ndimage.gaussian_filter(points, width) + 100 + noise(points.shape, 3)).clip(0, 4095).astype(np.uint16)


def text(mode):
    page = Image.new("L", (320, 240), 235)
    pen = ImageDraw.Draw(page)
    pen.fontmode = mode
    for row in range(0, 240, 14):
        pen.text((4, row), "Fine, tiny. print: i j ; ... 1.5 mm; is it still here? i.e. yes.", fill=0)
    return np.asarray(page)


@pytest.mark.parametrize(
    "image",
    [
        stars(0.45),
        stars(0.5),
        stars(1.2),
        text("1"),
        text("L"),
        noisy(text("L"), 4),
        np.asarray(Image.fromarray(data.camera()).convert("1").convert("L")),
        (data.astronaut() * 1.8).clip(0, 255).astype(np.uint8),
        noisy(data.camera(), 100),
        *(np.random.default_rng(0).poisson(data.camera() / 255 * photons) for photons in (0.002, 0.05, 1, 3, 10)),
        np.random.default_rng(0).gamma(np.random.default_rng(1).poisson(1.5, (256, 256)) * 8.0),
    ],
)
def test_stars_text_highlights_and_photons_are_no_impulses(image):
    assert np.count_nonzero(repaired(image) != image.astype(np.float32)) == 0


@given(st.integers(0, 100), st.sampled_from([1, 3]))
def test_inpainting_continues_a_slope(seed, channels):
    rng = np.random.default_rng(seed)
    image = 0.2 + np.tensordot(rng.uniform(0, 0.01, (channels, 2)), np.indices((24, 24)), 1)
    mask = np.pad(rng.random((channels, 18, 18)) < 0.2, [(0, 0), (3, 3), (3, 3)])
    np.testing.assert_allclose(inpaint(np.where(mask, 1, image), mask), image[mask], atol=0.005)


@pytest.mark.parametrize("stripes", [0, 0.05])
def test_imitated_noise_has_the_level_and_the_stripes(stripes):
    added = noise((512, 512), 0.05) + noise((512, 1), stripes, seed=1)
    patches = (data.moon() / 255 + added).astype(np.float32).reshape(8, 64, 8, 64).swapaxes(1, 2).reshape(-1, 1, 64, 64)
    drawn = fit_noise_spectrum(patches, grain=1).field(patches, np.random.default_rng(0))
    assert drawn.std() == pytest.approx(added.std(), rel=0.12)
    assert drawn.mean(axis=3).std() == pytest.approx(np.hypot(stripes, 0.05 / 8), rel=0.25)
    assert drawn.mean(axis=2).std() < 0.012


def coloured_text(pitch):
    page = Image.new("RGB", (256, 256), (30, 30, 40))
    for line, top in enumerate(range(3, 256, pitch)):
        colour = [(250, 90, 90), (90, 250, 120), (110, 160, 255)][line % 3]
        ImageDraw.Draw(page).text((2, top), f"{line}: The quick brown fox jumps over the lazy dog again", colour)
    return np.asarray(page)


@pytest.mark.parametrize(
    "drawing",
    [
        data.horse()[:256, :256] * np.uint8(255),
        coloured_text(13),
        coloured_text(16),
        photograph(32, 32).repeat(8, 0).repeat(8, 1)[3:, 1:],
    ],
    ids=["silhouette", "text", "text on a grid", "pixel art"],
)
def test_a_drawings_edges_are_neither_noise_nor_jpeg(drawing):
    assert not inspected(drawing).estimate.compressed
    assert np.abs(reband.restore(drawing) - drawing.astype(int)).mean() < 0.5


def test_a_drawing_that_was_saved_recoded_shows_its_blocks():
    assert inspected(recoded(coloured_text(13), 40)).estimate.compressed


@pytest.mark.parametrize("scale", [2, 4])
def test_enlarging_keeps_the_peaks_of_spots(scale):
    points = np.zeros((192, 192))
    points[10::19, 10::19] = np.random.default_rng(0).uniform(0.5, 1, (10, 10))
    spots = 1000 + 400_000 * ndimage.gaussian_filter(points, 1.5) + noise(points.shape, 20)
    assert reband.restore(spots.astype(np.uint16), scale).max() == pytest.approx(spots.max(), rel=0.15)
