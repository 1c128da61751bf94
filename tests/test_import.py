"""Public checkpoints. The keys and forward passes here follow the papers' descriptions, not our modules."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from scenes import grey, noisy, psnr
from torch.nn import functional

from reband.training.export.checkpoint_import import read_checkpoint


class Weights(dict):
    """Runs convolutions by name, inventing their weights on first use."""

    def __call__(self, name, features, outputs, size=3):
        weight = self.setdefault(f"{name}.weight", torch.randn(outputs, features.shape[1], size, size) / 10)
        return functional.conv2d(
            features, weight, self.setdefault(f"{name}.bias", torch.randn(outputs) / 10), padding=size // 2
        )


def rcan(conv, images):
    mean = 255 * torch.tensor([0.4488, 0.4371, 0.4040])
    for name, sign in (("sub_mean", -1), ("add_mean", 1)):
        conv |= {f"{name}.weight": torch.eye(3)[..., None, None], f"{name}.bias": sign * mean}
    features = first = conv("head.0", conv("sub_mean", images * 255, 3, 1), 16)
    for group in range(2):
        entry = features
        for block in range(3):
            name = f"body.{group}.body.{block}.body"
            change = conv(f"{name}.2", conv(f"{name}.0", features, 16).relu(), 16)
            narrow = conv(f"{name}.3.conv_du.0", change.mean(dim=(2, 3), keepdim=True), 1, 1).relu()
            features = features + change * conv(f"{name}.3.conv_du.2", narrow, 16, 1).sigmoid()
        features = entry + conv(f"body.{group}.body.3", features, 16)
    features = first + conv("body.2", features, 16)
    for index in (0, 2):
        features = functional.pixel_shuffle(conv(f"tail.0.{index}", features, 64), 2)
    return conv("add_mean", conv("tail.1", features, 3), 3, 1) / 255


def rrdb(conv, images, names):
    first, dense, trunk, *tail, last = names.split()
    features = start = conv(first, images, 6)
    for block in range(2):
        entry = features
        for inner in (1, 2, 3):
            seen = [features]
            for layer in (1, 2, 3, 4):
                seen.append(functional.leaky_relu(conv(dense.format(block, inner, layer), torch.cat(seen, 1), 4), 0.2))
            features = features + 0.2 * conv(dense.format(block, inner, 5), torch.cat(seen, 1), 6)
        features = entry + 0.2 * features
    features = start + conv(trunk, features, 6)
    for name, factor in zip(tail, (2, 2, 1), strict=True):
        features = functional.leaky_relu(conv(name, functional.interpolate(features, scale_factor=factor), 6), 0.2)
    return conv(last, features, 3)


RRDB_LAYOUTS = [
    "conv_first RRDB_trunk.{}.RDB{}.conv{} trunk_conv upconv1 upconv2 HRconv conv_last",
    "model.0 model.1.sub.{}.RDB{}.conv{}.0 model.1.sub.2 model.3 model.6 model.8 model.10",
    "conv_first body.{}.rdb{}.conv{} conv_body conv_up1 conv_up2 conv_hr conv_last",
]


@pytest.mark.parametrize("layout", [None, *RRDB_LAYOUTS])
def test_rcan_and_every_rrdb_layout_compute_what_their_keys_mean(layout, tmp_path):
    torch.manual_seed(0)
    weights, images = Weights(), torch.rand(1, 3, 9, 11)
    expected = rrdb(weights, images, layout) if layout else rcan(weights, images)
    torch.save({"params_ema": dict(weights)} if layout == RRDB_LAYOUTS[2] else dict(weights), tmp_path / "a.pth")
    network = read_checkpoint(tmp_path / "a.pth", "rrdb" if layout else "rcan").module
    torch.testing.assert_close(network(images), expected, atol=1e-4, rtol=1e-4)


def small_unet():
    shapes = {"enc_conv0": (3, 1), "enc_conv1": (3, 3), "enc_conv2": (3, 3), "enc_conv3": (3, 3), "dec_conv1c": (1, 2)}
    shapes |= {"dec_conv2a": (6, 6), "dec_conv2b": (6, 6), "dec_conv1a": (4, 7), "dec_conv1b": (2, 4)}
    return {f"module.{name}.weight": torch.zeros(*shape, 3, 3) for name, shape in shapes.items()}


def test_an_imported_model_sees_its_own_range_and_no_normalising(cli):
    weights = small_unet()  # passes the input through two leaky rectifiers
    for name, source in (("dec_conv1a", 6), ("dec_conv1b", 0), ("dec_conv1c", 0)):
        weights[f"module.{name}.weight"][0, source, 1, 1] = 1
    save_file(weights, "unet.safetensors")
    Image.fromarray(grey()).save("a.png")
    cli("import", "unet.safetensors", "--arch", "unet", "-o", "unet").assert_error("--range")
    cli("import", "unet.safetensors", "--arch", "unet", "-o", "unet", "--range", "-0.5", "0.5").assert_success()
    cli("restore", "a.png", "--model", "unet.onnx").assert_success()
    centred = grey() - 127.5
    with Image.open("a_restored.png") as result:
        np.testing.assert_allclose(result, np.where(centred > 0, centred, centred / 100) + 127.5, atol=0.501)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize(
    ("change", "arch", "cause"),
    [
        ({"module.dec_conv2b.weight": None}, "unet", "missing dec_conv2b.weight"),
        ({"extra.weight": torch.zeros(1)}, "unet", "unknown extra.weight"),
        ({"module.enc_conv2.weight": torch.zeros(5)}, "unet", "wrong shape of enc_conv2.weight"),
        ({}, "dncnn", "missing dncnn.dncnn.0.weight; it has enc_conv0.weight"),
        ({}, "swinir", "choose from"),
        ({"code": Trap()}, "unet", "more than weights"),
    ],
)
def test_a_mismatch_names_the_keys(cli, change, arch, cause):
    torch.save({key: value for key, value in (small_unet() | change).items() if value is not None}, "a.pth")
    cli("import", "a.pth", "--arch", arch, "-o", "model", "--range", 0, 1).assert_error(cause)
    assert list(Path().iterdir()) == [Path("a.pth")]


@pytest.mark.parametrize("content", [b"", b"not weights", b"PK\3\4cut short", bytes(8) + b"{"])
def test_a_damaged_file_gets_one_line(cli, content):
    Path("a.pth").write_bytes(content)
    cli("import", "a.pth", "--arch", "dncnn", "-o", "model").assert_error("a.pth", "damaged")


@pytest.mark.parametrize(
    ("name", "arch", "value_range"),
    [("dncnn", "dncnn", None), ("memnet_sfm", "memnet", None), ("unet_n2n_microscopy_sfm", "unet", (-0.5, 0.5))],
)
def test_the_authors_weights_denoise_in_our_networks(data_directory, tmp_path, name, arch, value_range):
    torch.save(load_file(data_directory / "checkpoints" / f"{name}.safetensors"), tmp_path / "a.pth")
    network, clean = read_checkpoint(tmp_path / "a.pth", arch, value_range).module.eval(), grey() // 2
    with torch.no_grad():
        result = network(torch.from_numpy(noisy(clean) / np.float32(255))[None, None])
    assert psnr(result[0, 0] * 255, clean) > psnr(noisy(clean), clean) + 3
