from itertools import product
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import scipy.ndimage
import scipy.signal
import torch
from scenes import grey, noisy, photograph
from torch.nn import functional

import reband
from reband import networks
from reband.inference.pipeline import Pipeline
from reband.models import Architecture, load_model
from reband.networks import autoencoder, n3net
from reband.training import load_network
from reband.training.export.onnx_graph import export, make_card
from reband.training.weights import build

WDSR = {"width": 4, "blocks": 1}
SMALL = {
    "swift": {"widths": [8, 8], "blocks": [2, 1], "scale": 3},
    "dncnn": {"width": 4, "depth": 4},
    "memnet": {"width": 4, "blocks": 2, "recursions": 1},
    "ridnet": {"width": 4, "blocks": 1},
    "n3net": {"width": 4, "depth": 2, "blocks": 1, "features": 2, "neighbours": 2, "window": 3},
    "unet": {"width": 6, "levels": 2},
    "rcan": {"scale": 3, "width": 4, "groups": 1, "blocks": 1},
    "rrdb": {"scale": 2, "width": 4, "blocks": 1, "growth": 2},
    "ikc": {"scale": 2, "width": 4, "blocks": 1, "code": 3, "corrections": 1},
    "kmsr": {"scale": 2, "width": 4, "blocks": 1},
    "wdsr": WDSR,
    "median": {"size": 3},
    "wiener": {},
    "autoencoder": {"width": 4},
    "pre-network": {"denoiser": ("dncnn", {"width": 4, "depth": 3}), "enlarger": ("wdsr", WDSR)},
    "in-network": {"denoiser": ("swift", {"widths": [8]}), "enlarger": ("wdsr", WDSR)},
}


def small(name, arguments, channels):
    parts = {key: small(*part, channels).model_dump() for key, part in arguments.items() if isinstance(part, tuple)}
    return Architecture(name=name, arguments=parts or arguments | {"channels": channels})


def size_of(network):
    return sum(weight.numel() for weight in network.parameters() if weight.requires_grad)


@pytest.mark.parametrize(
    ("name", "arguments", "count"),
    [
        ("DnCNN", {}, 556_032),
        ("MemNet", {}, 194_922),
        ("RIDNet", {}, 1_497_041),
        ("N3Net", {}, 705_511),
        ("UNet", {}, 987_408),
        ("RCAN", {}, 15_592_355),
        ("RRDB", {}, 16_697_987),
        ("RRDB", {"blocks": 20}, 14_539_715),
        ("SFTMD", {}, 4_234_691),
        ("Predictor", {}, 430_730),
        ("Corrector", {}, 649_930),
        ("IKC", {}, 4_234_691 + 430_730 + 649_930),
        ("KMSR", {}, 1_185_152),
        ("WDSR", {}, 1_190_100),
        ("Autoencoder", {}, 2_058_243),
    ],
)
def test_default_sizes_are_the_papers(name, arguments, count):
    assert size_of(getattr(networks, name)(**arguments)) == count


def test_discriminators_fit_their_images():
    assert [networks.Discriminator(side=side)[-3].in_features for side in (128, 192)] == [8192, 18432]
    kernels = networks.KernelGenerator(width=4, kernels=1)(torch.zeros(2, 100))
    assert (kernels.shape, networks.KernelCritic(4)(kernels).shape) == ((2, 1, 25, 25), (2, 1, 1, 1))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", SMALL)
def test_every_architecture_as_a_model_file(name, channels, tmp_path, monkeypatch):
    assert SMALL.keys() == networks.ARCHITECTURES.keys() - {"kernel-generator", "gate"}
    torch.manual_seed(0)
    built, path = build(small(name, SMALL[name], channels)), tmp_path / "model.onnx"
    network = built.module
    for key, value in network.state_dict().items():
        if value.ndim == 1:  # normalisations start so small that they would hide the layers behind them
            value += 0.1 * torch.rand(len(value)) + 0.5 * key.endswith("weight")
    path.write_bytes(export(network, make_card(built)))

    loaded = load_network(path)
    torch.testing.assert_close(loaded.state_dict(), network.state_dict(), rtol=0, atol=0)
    batch = torch.rand(3, channels, 13 * network.size_multiple + 40, 7 * network.size_multiple + 40)
    with torch.no_grad():
        np.testing.assert_allclose(load_model(path)(batch.numpy()), loaded(batch), atol=2e-4)

    for scene, (height, width) in product((grey, photograph), ((1, 1), (37, 51))):
        result = reband.restore(scene(height, width), model=path)
        assert result.shape == (height * network.scale, width * network.scale, *scene().shape[2:])

    image = noisy(photograph(203, 187))
    whole = reband.restore(image, model=path, dtype="float32")
    monkeypatch.setattr(Pipeline, "tile_area", lambda *_: (2 * network.margin + 60) ** 2)
    difference = np.abs(reband.restore(image, model=path, dtype="float32") - whole)
    assert load_model(path).card.exact_tiling == (name not in ("ridnet", "n3net", "rcan", "ikc", "wiener"))
    assert difference.max() < 0.5 if network.exact_tiling else difference.mean() < 3


@pytest.mark.parametrize("name", SMALL)
def test_every_architecture_runs_in_mixed_precision(name):
    torch.manual_seed(0)
    network, images = build(small(name, SMALL[name], 3)).module.train(), torch.rand(2, 3, 160, 160)
    network.mixed_precision = ()
    single = network(images)
    network.mixed_precision = ("cpu",)
    assert (network(images) - single).abs().mean() < 0.01


@pytest.mark.parametrize("scale", [1, 3, 4])
def test_a_half_precision_swift_enlarges_exactly_and_has_its_gates_fused(cli, scale):
    built = build(Architecture(name="swift", arguments={"scale": scale, "widths": [16, 16], "gated": True}))
    for weight in built.module.tail.parameters():
        torch.nn.init.zeros_(weight)
    Path("mine.onnx").write_bytes(export(built.module, make_card(built)))
    cli("export", "mine", "-o", "half", "--precision", "float16").assert_success()
    batch = np.random.default_rng(0).random((1, 3, 16, 24), dtype=np.float32)
    bilinear = scipy.ndimage.zoom(batch, (1, 1, scale, scale), order=1, mode="nearest", grid_mode=True)
    np.testing.assert_allclose(load_model("half")(batch), bilinear, atol=1e-6)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "optimised.onnx"
    onnxruntime.InferenceSession("half.onnx", options, ["CPUExecutionProvider"])
    kinds = {node.op_type for node in onnx.load("optimised.onnx").graph.node}
    assert "Mul" in kinds
    assert not kinds & {"Clip", "Cast", "Resize"}


@pytest.mark.parametrize("name", ["dncnn", "memnet", "unet", "rrdb", "kmsr", "wdsr", "autoencoder", "pre-network"])
def test_an_exact_margin_holds_all_that_a_pixel_depends_on(name):
    torch.manual_seed(0)
    network = build(small(name, SMALL[name] | ({"width": 16} if "width" in SMALL[name] else {}), 1)).module.eval()
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            torch.nn.init.ones_(layer.weight)
    images = torch.rand(4, 1, 128, 128, requires_grad=True)
    core = slice(56 * network.scale, 72 * network.scale)
    network(images)[..., core, core].square().sum().backward()
    reached = images.grad.abs().sum(dim=(0, 1, 2)).nonzero()
    assert 56 - network.margin <= reached.min() < 56 < 71 < reached.max() <= 71 + network.margin


def test_median_and_wiener_agree_with_scipy():
    image = noisy(photograph(20, 30)).transpose(2, 0, 1) / 255
    batch = torch.from_numpy(image)[None]
    median = scipy.ndimage.median_filter(image, (1, 5, 5), mode="mirror")
    np.testing.assert_allclose(networks.Median()(batch)[0], median)
    wiener = np.stack([scipy.signal.wiener(plane - 0.5, 5) + 0.5 for plane in image])
    np.testing.assert_allclose(networks.Wiener()(batch)[0], wiener, atol=1e-9)


def test_pooled_wiener_turns_smooth_colour_grey():
    image = torch.tensor([0.55, 0.5, 0.45])[None, :, None, None].repeat(1, 1, 20, 40)
    image[..., 20:] = torch.rand(1, 3, 20, 20)
    assert networks.Wiener(pool_channels=True)(image)[0, :, 10, 8].tolist() == pytest.approx([0.5] * 3)
    assert networks.Wiener()(image)[0, :, 10, 8].tolist() == pytest.approx([0.55, 0.5, 0.45])


def test_the_autoencoder_unpools_as_pytorch_does():
    features = torch.randn(2, 3, 8, 10).relu()
    pooled, indices = autoencoder.pool(features)
    expected = functional.max_unpool2d(pooled + 1, functional.max_pool2d(features, 2, return_indices=True)[1], 2)
    assert torch.equal(functional.interpolate(pooled + 1, scale_factor=2) * indices, expected)
    assert networks.Autoencoder(1, 2)(torch.rand(1, 1, 36, 47)).shape == (1, 1, 36, 47)


def test_n3_block_equals_the_definition_patch_by_patch():
    torch.manual_seed(0)
    block, features = (
        n3net.N3Block(2, 4, neighbours=3, window=3, momentum=0.1).double().eval(),
        torch.randn(1, 2, 30, 35).double(),
    )
    embedded, warmth, values = (
        functional.unfold(each, 10, stride=5)[0].T.reshape(5, 6, -1)
        for each in (block.embedding(features), block.temperature(features), features)
    )
    found = torch.zeros(3, 5, 6, 200).double()
    for y, x in product(range(5), range(6)):
        top, left = np.clip(y - 1, 0, 2), np.clip(x - 1, 0, 3)
        others = [at for at in product(range(top, top + 3), range(left, left + 3)) if at != (y, x)]
        distances = torch.stack([(embedded[at] - embedded[y, x]).square().sum() for at in others])
        logits = block.norm(-distances.reshape(1, 1, -1, 1)).flatten() / (0.1 * warmth[y, x].mean().exp())
        for rank in range(3):
            weights = logits.softmax(0)
            found[rank, y, x] = weights @ torch.stack([values[at] for at in others])
            logits = logits + (1 - weights + 1e-7).log()
    sums, counts = (functional.fold(each.flatten(1, 2).mT, (30, 35), 10, stride=5) for each in (found, found * 0 + 1))
    expected = torch.cat([features, (sums / counts - features).reshape(1, 6, 30, 35)], dim=1)
    torch.testing.assert_close(block(features), expected)
    block(features).square().sum().backward()
    assert block.embedding[0].weight.grad.any() and block.temperature[0].weight.grad.any()


def test_the_two_designs_place_a_fixed_denoiser_as_the_paper_says():
    denoiser, wdsr, images = networks.DnCNN(3, 4, 3), networks.WDSR(3, 2, 4, 1), torch.rand(2, 3, 12, 12)
    inside, before = networks.InNetwork(denoiser, wdsr).train(), networks.PreNetwork(denoiser, wdsr).train()
    assert not denoiser.training and size_of(inside) == size_of(wdsr)
    for design, body_input in ((inside, images), (before, denoiser(images))):
        expected = functional.pixel_shuffle(wdsr.body(body_input - 0.5) + wdsr.skip(denoiser(images) - 0.5), 2)
        torch.testing.assert_close(design(images), expected + 0.5)
