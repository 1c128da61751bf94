"""What a microscope's camera gives: a wide range, few photons, hot pixels and soft edges."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import noise
from scipy import ndimage
from skimage import data

import reband
from reband.inference import pipeline
from reband.ops.resample import upscale_peaks

OFFSET = 100
CELL = (data.cell()[260:516, 280:536] / 255) ** 2


def spot(row, column, width, side=256):
    down, across = np.indices((side, side))
    return np.exp(-((down - row) ** 2 + (across - column) ** 2) / 2 / width**2)


def captured(photons):
    return (OFFSET + np.random.default_rng(1).poisson(photons) + noise(photons.shape, 1.5)).round().astype(np.uint16)


def binned(image, factor):
    return image.reshape(len(image) // factor, factor, -1, factor).mean(axis=(1, 3))


def error(result, photons):
    return np.sqrt(np.mean((result - (photons + OFFSET)) ** 2))


@pytest.mark.parametrize("scale", [1, 2])
@pytest.mark.parametrize("peak", [4000, 50_000])
def test_a_bright_bead_does_not_spoil_the_dim_rest(peak, scale):
    dim, bead = 2 + 30 * CELL, peak * spot(24, 24, 6)
    alone, beside = (
        reband.restore(captured(binned(each, scale)), scale, dtype="float32") for each in (dim, dim + bead)
    )
    assert error(beside[64:], dim[64:]) < 1.3 * error(alone[64:], dim[64:])
    assert (beside - alone)[:64, :64].sum() == pytest.approx(bead.sum(), rel=0.003)


def test_a_stacks_dim_plane_is_denoised_nearly_as_well_as_alone():
    stack = captured(np.stack([20_000 * CELL, 30 * CELL]))
    within, alone = reband.restore(stack, dtype="float32")[1], reband.restore(stack[1], dtype="float32")
    assert error(within, 30 * CELL) < 1.5 * error(alone, 30 * CELL)


def test_tiles_of_a_wide_range_agree_in_the_dark(monkeypatch):
    image = captured(np.tile(30 * CELL + 20_000 * spot(24, 24, 6), (2, 2)))
    whole = reband.restore(image, dtype="float32")
    monkeypatch.setattr(pipeline.Pipeline, "tile_area", lambda *_: 300**2)
    assert 0 < np.abs(reband.restore(image, dtype="float32") - whole)[image < 200].max() < 1


@pytest.mark.parametrize("photons", [0.3, 0.5, 1])
@pytest.mark.parametrize("seed", range(3))
def test_pixels_without_a_photon_are_no_pepper(photons, seed):
    expected = photons * CELL
    counts = np.random.default_rng(seed).poisson(expected).astype(np.uint16)
    result = reband.restore(counts, dtype="float32")
    assert result.sum() == pytest.approx(counts.sum(), rel=0.001)
    assert np.quantile(np.abs(result - expected), 0.99) < 0.5


@pytest.mark.parametrize("share", [0.002, 0.01])
@pytest.mark.parametrize("highest", [4000, 60_000])
def test_hundreds_of_hot_pixels_go_and_spare_the_rest(share, highest):
    photons, rng = 5 + 60 * CELL, np.random.default_rng(0)
    image, hot = captured(photons), rng.random(CELL.shape) < share
    usual = reband.restore(image, dtype="float32")
    image[hot] = rng.integers(1000, highest, hot.sum())
    result, away = reband.restore(image, dtype="float32"), ~ndimage.binary_dilation(hot, iterations=2)
    assert np.mean(result[hot] > 500) < 0.3
    assert error(result[away], photons[away]) < 1.2 * error(usual[away], photons[away])


@pytest.mark.parametrize("share", [0.003, 0.03])
def test_saturated_hot_pixels_all_go(share):
    image = captured(5 + 60 * CELL)
    image[np.random.default_rng(0).random(CELL.shape) < share] = 4095
    assert reband.restore(image).max() < 200


def test_a_bright_object_among_hot_pixels_is_denoised():
    photons, rng = 5 + 60 * CELL + 300 * spot(60, 60, 8), np.random.default_rng(0)
    image, hot = captured(photons), rng.random(CELL.shape) < 0.005
    image[hot] = rng.integers(1000, 4000, hot.sum())
    inside = (photons > 150) & ~hot
    assert error(reband.restore(image)[inside], photons[inside]) < 0.5 * error(image[inside], photons[inside])


@pytest.mark.parametrize("shading", [0, 20])
@pytest.mark.parametrize("photons", [0.002, 0.01, 0.03])
def test_amplified_single_photons_are_not_hot_pixels(photons, shading):
    events = np.random.default_rng(0).gamma(np.random.default_rng(2).poisson(photons * (1 + 5 * CELL))) * 300
    image = captured(events) + np.linspace(-shading, shading, 256)
    assert reband.restore(image).mean() - OFFSET == pytest.approx(image.mean() - OFFSET, rel=0.01)


@pytest.mark.parametrize("width", [0.5, 1])
def test_a_crowded_field_of_stars_keeps_its_light(width):
    points = np.zeros(CELL.shape)
    points[*np.random.default_rng(0).integers(256, size=(2, 500))] = np.geomspace(300, 30_000, 500)
    photons = 100 * CELL + ndimage.gaussian_filter(points, width)
    assert reband.restore(captured(photons), dtype="float32").mean() - OFFSET == pytest.approx(photons.mean(), rel=0.01)


@pytest.mark.parametrize("scale", [2, 4])
@pytest.mark.parametrize("colour", [1, [0, 1, 0.1]], ids=["grey", "green"])
def test_enlarging_does_not_sharpen_spots_in_a_glowing_cell(scale, colour):
    points = np.zeros((192, 192))
    points[10::19, 10::19] = 14
    image = np.multiply.outer(20_000 * (0.4 + 0.2 * CELL[:192, :192] + ndimage.gaussian_filter(points, 1.5)), colour)
    image[:, :40] *= np.linspace(0, 1, 40).reshape(-1, *[1] * (image.ndim - 2)) ** 2
    assert reband.restore(image, scale).max() == pytest.approx(image.max(), rel=0.06)


def test_enlarging_does_not_sharpen_three_dyes():
    points = np.random.default_rng(0).random((192, 192, 3)) < 0.002
    image = 0.7 * CELL[:192, :192, None] ** 0.3 + 14 * ndimage.gaussian_filter(points * 1.0, 1.5, axes=(0, 1))
    image[:, :40] *= np.linspace(0, 1, 40)[:, None] ** 2
    assert reband.restore(image, 2).max() == pytest.approx(image.max(), rel=0.06)


@pytest.mark.parametrize("scale", [2, 4])
def test_an_enlarged_lone_bead_keeps_its_height(scale):
    photons = 5 + 500 * spot(90.3 * scale, 70.6 * scale, 1.1 * scale, 256 * scale)
    result = reband.restore(captured(binned(photons, scale)), scale)
    assert result.max() - OFFSET == pytest.approx(photons.max(), rel=0.08)


@given(st.integers(0, 1000), st.integers(2, 5))
def test_enlarged_peaks_keep_their_sum_and_do_not_ring(seed, scale):
    peaks = np.random.default_rng(seed).exponential(size=(1, 12, 12)) - 1.5
    peaks = np.pad(peaks.clip(0), [(0, 0), (4, 4), (4, 4)])
    result = upscale_peaks(peaks, scale, 1000)
    assert result.sum() == pytest.approx(peaks.sum() * scale**2)
    assert result.min() >= 0
