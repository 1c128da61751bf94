from pathlib import Path

import numpy as np
import pytest
import pywt
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from scenes import grey, noise, noisy, photograph, psnr
from scipy import ndimage, signal, stats
from skimage import restoration

import reband
from reband.classical import CLASSICAL, bm3d, ksvd, mixture, patches, pure_let
from reband.classical.filters import MEDIAN, WIENER
from reband.classical.wrapper import stabilise, unstabilise
from reband.estimation.noise import Noise
from reband.inference import pipeline
from reband.networks import Median

STRONG = ["bm3d", "wnnm", "ksvd", "epll"]


@pytest.mark.parametrize("name", [*STRONG, "pure-let"])
def test_each_blindly_beats_scikit_images_best_that_is_told_the_noise(name):
    clean = grey(128, 128)
    image = clean + noise(clean.shape, 20)
    peers = [restoration.denoise_wavelet(image, 20, rescale_sigma=False)]
    peers += [restoration.denoise_nl_means(image, 5, 6, h=16, sigma=20)] if name in STRONG else []
    assert psnr(reband.restore(image, model=name), clean) > max(psnr(peer, clean) for peer in peers)


@pytest.mark.parametrize("name", CLASSICAL)
def test_each_takes_photon_counts_colour_and_any_size(name):
    expected = (grey(96, 96) / 255) ** 2 * 40 + 1
    counts = np.random.default_rng(0).poisson(expected).astype(np.uint16) + 100
    result = reband.restore(counts, model=name, dtype="float32") - 100
    assert np.std(result - expected) < 0.8 * np.std(counts - expected)
    assert result.mean() == pytest.approx(expected.mean(), rel=0.01)
    clean = photograph(48, 56)
    assert psnr(reband.restore(noisy(clean), model=name), clean) > psnr(noisy(clean), clean) + 3
    for shape in [(1, 1), (3, 40), (9, 9, 3)]:
        image = noisy(np.full(shape, 100), 5)
        assert np.abs(reband.restore(image, model=name) - 100.0).max() < 25


def test_a_mask_under_the_cameras_offset_stays_black():
    counts = np.pad(np.random.default_rng(0).poisson(grey() / 10).astype(np.uint16) * 5 + 100, 16)
    assert reband.restore(counts, model="bm3d")[:8].max() <= 3


def test_empty_channels_do_not_dilute_the_noise():
    image = noisy(grey())
    result = reband.restore(np.dstack([0 * image, image, 0 * image]), model="epll")
    assert psnr(result[..., 1], grey()) == pytest.approx(psnr(reband.restore(image, model="epll"), grey()), abs=0.2)


def test_colour_bm3d_beats_its_channels_apart():
    clean, image = photograph(), noisy(photograph(), 25)
    apart = reband.restore(image, model="bm3d", axes="YXC", sigma=25)
    assert psnr(reband.restore(image, model="bm3d", sigma=25), clean) > psnr(apart, clean) + 1


def test_strong_noise_and_tiles(monkeypatch):
    clean = grey(230, 250)
    image = noisy(clean, 60)
    whole = reband.restore(image, model="bm3d")
    monkeypatch.setattr(pipeline.Pipeline, "tile_area", lambda *_: 200**2)
    assert psnr(whole, clean) > psnr(image, clean) + 8
    assert psnr(reband.restore(image, model="bm3d"), clean) == pytest.approx(psnr(whole, clean), abs=0.1)


def test_sigma_strength_and_scale_work_from_the_command_line(cli):
    Image.fromarray(noisy(grey())).save("a.png")

    def restored(*options):
        cli("restore", "a.png", "-o", "b.png", "--overwrite", "--model", "bm3d", *options).assert_success()
        return np.asarray(Image.open("b.png"))

    scores = [psnr(restored(*options), grey()) for options in (["--sigma", 5], ["--strength", 0.5], ["--sigma", 20])]
    assert scores == sorted(scores)
    assert restored("--scale", 2).shape == (192, 256)
    cli("restore", "a.png", "--sigma", 20).assert_error("bm3d")
    cli("restore", "a.png", "--model", "bm3d", "--sigma", 0).assert_error("above 0")


@pytest.mark.parametrize(("gain", "sigma"), [(0.02, 0), (0.02, 0.03), (0, 0.05)])
@pytest.mark.parametrize("level", [0.1, 0.8])
def test_stabilising_gives_unit_noise_and_an_unbiased_inverse(gain, sigma, level):
    model, rng = Noise(gain, sigma**2, max(sigma, 0.01)), np.random.default_rng(0)
    values = (gain * rng.poisson(level / gain, 400_000) if gain else level) + rng.normal(0, sigma, 400_000)
    stable = stabilise(values, model)
    assert stable.std() == pytest.approx(1, abs=0.03)
    assert unstabilise(stable.mean(), model) == pytest.approx(level, rel=0.005)


@given(st.integers(0, 99), st.integers(6, 11))
def test_matching_finds_the_nearest_patches(seed, side):
    plane = np.random.default_rng(seed).random((30, 34), np.float32)
    cell = patches.Cell(np.s_[0:30, 0:34], side, 5, np.array([0, 9, 30 - side]), np.array([0, 7, 34 - side]))
    windows = sliding_window_view(plane, (side, side))
    assert (cell.patches(plane) == windows.reshape(-1, side**2)).all()
    y, x = np.indices(windows.shape[:2])
    for found, (row, column) in zip(
        cell.match(plane, 6), [(r, c) for r in cell.rows for c in cell.columns], strict=True
    ):
        distances = np.square(windows - windows[row, column]).sum(axis=(2, 3))
        distances[np.maximum(abs(y - row), abs(x - column)) > 5] = np.inf
        np.testing.assert_allclose(distances.ravel()[found], np.sort(distances.ravel())[:6], rtol=1e-4)


@given(st.integers(8, 70), st.integers(8, 70), st.integers(1, 8), st.sampled_from([0, 4]))
def test_aggregating_an_images_own_patches_gives_it_back(height, width, stride, reach):
    plane = np.random.default_rng(0).random((height, width), np.float32)

    def estimate(cell):
        yield (own := cell.patches(plane)), np.ones(len(own), np.float32)

    options = {"stride": stride, "reach": reach, "size": 24, "taper": np.kaiser(8, 2)}
    sums, weights = patches.aggregate(estimate, (1, height, width), 8, **options)
    np.testing.assert_allclose(sums[0] / weights[0], plane, atol=1e-5)


@pytest.mark.filterwarnings("ignore:Level value")
def test_the_wavelet_is_pywavelets_bior15():
    matrix = np.concatenate(pywt.wavedec(np.eye(8), "bior1.5", "periodization", level=3, axis=0))
    np.testing.assert_allclose(bm3d.bior15_matrix(), matrix / np.linalg.norm(matrix, axis=1, keepdims=True), atol=1e-9)


def test_the_pursuit_is_greedy_least_squares():
    atoms, signals = ksvd.overcomplete_dct(), noise((20, 64), 2).astype(np.float32)
    for expected, used, amounts, residual in zip(signals, *ksvd.code(atoms, signals), strict=True):
        chosen, left = [], expected
        while left @ left > ksvd.TOLERANCE:
            chosen.append(np.abs(atoms @ left).argmax())
            fit = np.linalg.lstsq(atoms[chosen].T, expected)[0]
            left = expected - fit @ atoms[chosen]
        assert used[used >= 0].tolist() == chosen
        np.testing.assert_allclose([*amounts[: len(chosen)], *residual], [*fit, *left], atol=1e-3)


def test_the_mixture_chooses_as_scipys_densities_do():
    prior, samples = mixture.bundled_mixture(), grey(40, 40).reshape(5, 8, 5, 8).swapaxes(1, 2).reshape(25, 64) / 255
    samples -= samples.mean(axis=1, keepdims=True)
    covariances = prior.scaled(prior.variances + 1e-3)
    densities = [stats.multivariate_normal(cov=each).logpdf(samples) for each in covariances]
    assert prior.shares.shape == (200,)
    assert (prior.chooser(1e-3)(samples.astype("f4")) == np.argmax(np.log(prior.shares)[:, None] + densities, 0)).all()


def test_fitting_tells_two_kinds_of_patch_apart(cli):
    Path("photos").mkdir()
    for sigma in (3, 30):
        Image.fromarray(noisy(np.full((200, 200), 128), sigma)).save(f"photos/{sigma}.png")
    cli("fit-mixture", "photos", "-o", "prior.npz", "--components", 2).assert_success()
    with np.load("prior.npz") as prior:
        assert sorted(255 * np.sqrt(prior["variances"][:, 1:].mean(axis=1))) == pytest.approx([3, 30], rel=0.1)


def test_pure_lets_covariances_are_those_of_a_simulation():
    clean, rng = np.kron(np.random.default_rng(1).uniform(0.2, 1, (64, 64)), np.ones((7, 7))), np.random.default_rng(0)
    image = (0.02 * rng.poisson(clean / 0.02)).astype(np.float32)
    detail, smooth = (pure_let._analysed(image, 0, signs) for signs in ((1, -1), (1, 1)))
    for candidate, covariance in pure_let._candidates(0, (1, -1), detail, 0.02 * smooth, 0.02):
        assert covariance == pytest.approx(np.sum(candidate * (image - clean)), rel=0.05)


def test_median_and_wiener_are_scipys_and_the_networks_layer():
    image, model = (grey(300, 40) / 255 + noise((300, 40), 0.05)).astype(np.float32), [Noise(0, 0.05**2, 0.05)]
    median = MEDIAN.denoise(image[None], model)[0]
    assert (median == ndimage.median_filter(image, 5, mode="mirror")).all()
    assert (median == Median(1)(torch.from_numpy(image)[None, None]).numpy()).all()
    expected = signal.wiener(image.astype(float), 5, 0.05**2)
    np.testing.assert_allclose(WIENER.denoise(image[None], model)[0, 2:-2, 2:-2], expected[2:-2, 2:-2], atol=1e-4)
