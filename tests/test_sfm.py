import numpy as np
import pytest
import scipy.fft
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import erfc
from torch.utils.data import DataLoader

from reband import SFM, RebandError
from reband.frequency import dct, idct

MODES = ["central", "targeted", "low-band", "iid", "low-cut", "high-cut"]
shapes = st.tuples(st.integers(1, 5), st.integers(1, 4), st.integers(1, 20), st.integers(1, 20))


def batch_of(shape, dtype=np.float64):
    return np.random.default_rng(0).random(shape).astype(dtype)


def zeroed(sfm, shape):
    """Which coefficients the transform removes, seen through SciPy."""
    flat_spectrum = scipy.fft.idctn(np.ones(shape), axes=(-2, -1), norm="ortho")
    spectrum = scipy.fft.dctn(sfm(flat_spectrum), axes=(-2, -1), norm="ortho")
    np.testing.assert_allclose(spectrum, spectrum > 0.5, atol=1e-9)
    return spectrum < 0.5


def radii(height, width):
    return np.hypot(*np.ogrid[:height, :width]) / np.hypot(height, width)


@given(shapes, st.sampled_from([np.asarray, torch.from_numpy]))
def test_dct_agrees_with_scipy(shape, convert):
    batch = batch_of(shape)
    expected = scipy.fft.dctn(batch, axes=(-2, -1), norm="ortho")
    np.testing.assert_allclose(dct(convert(batch)), expected, atol=1e-12)
    np.testing.assert_allclose(idct(convert(expected)), batch, atol=1e-12)


@pytest.mark.parametrize(
    ("options", "closed_form"),
    [
        ({"mode": "central"}, lambda r: 2 * r * (1 - r)),
        ({"mode": "targeted"}, lambda r: erfc(abs(r - 0.85) / (0.15 * 2**0.5))),
        ({"mode": "low-band"}, lambda r: erfc(abs(r - 0.15) / (0.15 * 2**0.5))),
        ({"mode": "targeted", "centre": 0.4, "width": 0.05}, lambda r: erfc(abs(r - 0.4) / (0.05 * 2**0.5))),
        ({"mode": "iid"}, lambda r: np.full_like(r, 0.5)),
    ],
)
def test_each_coefficient_is_zeroed_as_often_as_the_closed_form_says(options, closed_form):
    share = zeroed(SFM(rate=1, seed=0, **options), (8000, 1, 12, 20)).mean(axis=(0, 1))
    np.testing.assert_allclose(share, closed_form(radii(12, 20)), atol=0.025)


@pytest.mark.parametrize(("mode", "share"), [("central", 0.417), ("targeted", 0.181)])
def test_mean_share_at_64_pixels(mode, share):
    assert zeroed(SFM(mode, 1, seed=0), (3000, 1, 64, 64)).mean() == pytest.approx(share, abs=0.015)


def test_fixed_cuts_include_their_radius():
    squared = np.add.outer(np.arange(6) ** 2, np.arange(8) ** 2)  # the largest radius is 10
    assert (zeroed(SFM("low-cut", 1), (2, 1, 6, 8)) == (squared <= 25)).all()
    assert (zeroed(SFM("high-cut", 1), (2, 1, 6, 8)) == (squared >= 25)).all()


def test_channels_share_a_mask_and_samples_do_not():
    masks = zeroed(SFM(rate=1, seed=0), (40, 3, 64, 64))
    assert (masks == masks[:, :1]).all()
    assert len({mask.tobytes() for mask in masks}) == 40
    assert not masks[..., 0, 0].any()


@given(shapes, st.sampled_from(MODES), st.sampled_from([0, 0.5, 1]))
def test_torch_and_numpy_agree_and_leave_the_input_alone(shape, mode, rate):
    batch = batch_of(shape, np.float32)
    tensor = torch.from_numpy(batch.copy())
    from_array, from_tensor = SFM(mode, rate, seed=1)(batch), SFM(mode, rate, seed=1)(tensor)
    assert (from_array.dtype, from_tensor.dtype) == (np.float32, torch.float32)
    np.testing.assert_allclose(from_tensor, from_array, atol=1e-5)
    from_array += 1
    from_tensor += 1
    assert (batch == batch_of(shape, np.float32)).all()
    assert (tensor.numpy() == batch).all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_unselected_samples_pass_bit_for_bit(dtype):
    batch = torch.from_numpy(batch_of((1000, 1, 8, 8))).to(dtype)
    result = SFM("iid", 0.3, seed=0)(batch)
    assert result.dtype == dtype
    assert (result == batch).flatten(1).all(1).float().mean() == pytest.approx(0.7, abs=0.04)


def test_single_images_empty_batches_devices_and_gradients():
    assert SFM(rate=1)(batch_of((3, 5, 7))).shape == (3, 5, 7)
    assert SFM(rate=1)(batch_of((0, 3, 5, 7))).shape == (0, 3, 5, 7)
    assert SFM(seed=0)(torch.empty(8, 3, 5, 7, device="meta")).device.type == "meta"
    batch = torch.rand(4, 1, 4, 5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda images: SFM(seed=3)(images), batch)


class Masked(torch.utils.data.Dataset):
    def __init__(self, seed):
        self.sfm = SFM("iid", 1, seed)

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.sfm(batch_of((1, 8, 8)))


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("seed", [None, 5])
def test_masks_differ_in_each_worker_and_epoch(seed, persistent):
    def two_epochs():
        torch.manual_seed(0)
        loader = DataLoader(Masked(seed), num_workers=2, persistent_workers=persistent)
        return [sample.numpy().tobytes() for _ in range(2) for sample in loader]

    samples = two_epochs()
    assert len(set(samples)) == 8
    assert (two_epochs() == samples) == (seed is not None)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: SFM("middle"), "mode"),
        (lambda: SFM(rate=1.5), "rate"),
        (lambda: SFM("central", centre=0.5), "has no centre"),
        (lambda: SFM()(np.zeros((8, 8))), "shape"),
        (lambda: SFM()(np.zeros((1, 8, 8), np.uint8)), "floating"),
    ],
)
def test_bad_use_names_its_cause(call, cause):
    with pytest.raises(RebandError, match=cause):
        call()
