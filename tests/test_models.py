import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from scenes import grey, noisy, photograph, psnr

import reband
from reband.classical import CLASSICAL
from reband.evaluation.inspection import name_channel_groups
from reband.image.image import Image as RebandImage
from reband.inference.plan import RestorationPlan
from reband.inference.settings import Settings
from reband.models import Model, load_model, locate_model, runtime
from reband.networks import Swift
from reband.training import Recipe, load_network, load_recipe
from reband.training.export.int8_gains import ChannelGains
from reband.training.export.onnx_graph import export, to_graph
from reband.training.export.quantization import _OnGrid, simulate
from reband.training.export.tracing import record
from reband.training.weights import build

KINDS = {
    "grey-x1": ["white", "shot", "white-large"],
    "colour-x1": ["white", "camera", "faint", "grain", "white-large"],
    "colour-x2": ["clean", "aliased", "soft", "white", "camera", "print"],
    "colour-x4": ["clean", "aliased", "soft", "white", "camera", "print"],
}
BUNDLED = {
    name: (1 if "grey" in name else 3, int(general[-1]))
    for general, kinds in KINDS.items()
    for name in (general, *(f"{general}-{kind}" for kind in kinds))
}


@pytest.mark.parametrize("name", BUNDLED)
def test_a_bundled_models_card_records_its_training_and_matches_its_recipe(name):
    card, (stage,) = load_model(name).card, load_recipe(name).stages
    recipe = Recipe.model_validate(card.recipe)
    assert (card.channels, card.scale) == BUNDLED[name]
    assert card.architecture.model_dump(mode="json") == build(stage.network).architecture.model_dump(mode="json")
    assert card.sfm.rate == recipe.stages[-1].sfm.rate > 0
    assert card.scores.keys() == recipe.stages[-1].sources.keys()
    assert "CID22" in card.data[0]
    assert b"stack_trace" not in locate_model(name).read_bytes()


@pytest.mark.parametrize("name", BUNDLED)
def test_a_model_file_loads_back_into_pytorch(name):
    batch = np.random.default_rng(0).random((2, BUNDLED[name][0], 40, 56), dtype=np.float32)
    with torch.no_grad():
        expected = load_network(name)(torch.from_numpy(batch))
    np.testing.assert_allclose(load_model(name)(batch), expected, atol=1e-4)


def test_an_export_names_no_path_of_this_machine():
    graph = to_graph(load_network("colour-x2-clean"), torch.zeros(2, 3, 32, 48)).SerializeToString()
    for package in (reband, torch):
        assert str(Path(package.__file__).parent).encode() not in graph


def test_all_bundled_files_stay_under_35_mb():
    files = [path for path in Path(reband.__file__).parent.rglob("*") if path.suffix in (".onnx", ".npz")]
    assert 15e6 < sum(path.stat().st_size for path in files) < 35e6


@pytest.mark.parametrize("scene", [grey, photograph])
def test_fast_is_close_and_best_is_better(scene):
    clean, image = scene(200, 200), noisy(scene(200, 200), 25)
    fast, balanced, best = (psnr(reband.restore(image, quality=each), clean) for each in ("fast", "balanced", "best"))
    assert balanced - 0.3 < fast < balanced < best


@pytest.mark.parametrize("path", sorted(locate_model("grey-x1").parent.glob("*.int8.onnx")), ids=lambda path: path.stem)
def test_a_twin_was_derived_from_the_model_beside_it(path):
    twin, model = load_model(path), load_model(path.stem.removesuffix(".int8"))
    assert (twin.card.recipe, twin.card.scores) == (model.card.recipe, model.card.scores)
    image = noisy((grey if model.card.channels == 1 else photograph)(), 10)
    assert 40 < psnr(*(reband.restore(image, model=each.path) for each in (twin, model))) < 60


@pytest.mark.parametrize(
    ("scene", "sigma", "options", "model", "orientations"),
    [
        (photograph, 25, {}, "colour-x1-white-large", 2),
        (grey, 10, {}, "grey-x1-white-large", 2),
        (grey, 50, {}, "grey-x1-white", 8),
        (grey, 10, {"model": "grey-x1-white"}, "grey-x1-white", 8),
        (grey, 10, {"model": "grey-x1-white-large"}, "grey-x1-white-large", 8),
    ],
)
def test_best_takes_a_large_model_for_the_noise_that_it_has_met(scene, sigma, options, model, orientations):
    (layer,) = name_channel_groups([RebandImage.from_array(noisy(scene(200, 200), sigma), None)]).values()
    pipeline = RestorationPlan.of(layer, Settings(quality="best", **options)).pipeline
    expert = pipeline.blends[0].experts[0]
    assert (expert.model.path.stem, expert.orientations) == (model, orientations)


@pytest.mark.parametrize(("dtype", "precisions"), [("uint8", ["float16", "int8"]), ("uint16", ["float16"])])
def test_the_large_colour_model_leaves_its_second_orientation_to_its_twin(monkeypatch, dtype, precisions):
    clean, run, seen = photograph(200, 200), Model.__call__, []
    image = noisy(clean, 40).astype(dtype)
    once = reband.restore(image, model="colour-x1-white-large")
    monkeypatch.setattr(Model, "__call__", lambda model, batch: seen.append(model.card.precision) or run(model, batch))
    best = reband.restore(image, quality="best")
    assert seen == ["float32", *precisions]  # the gate comes first
    assert psnr(best, clean) > psnr(once, clean) if dtype == "uint8" else (best == once).all()


def test_deep_data_never_meet_int8():
    deep = noisy(grey()).astype(np.uint16) * 16
    assert (reband.restore(deep, quality="fast") == reband.restore(deep)).all()
    with pytest.raises(reband.RebandError, match="more than 8 bits"):
        reband.restore(deep, model="grey-x1-white.int8")


def test_best_does_not_depend_on_the_orientation():
    image = noisy(photograph(64, 80))
    upright, turned = (reband.restore(each, 2, quality="best", dtype="float32") for each in (image, np.rot90(image)))
    assert np.abs(np.rot90(turned, -1) - upright).mean() < 0.1


@pytest.mark.parametrize("name", ["colour-x1-white", "grey-x1", "colour-x2"])
def test_an_int8_file_gives_nearly_the_same(cli, training_directory, name):
    model = onnx.load(locate_model(name))
    card = json.loads(model.metadata_props.pop().value)
    recipe, stage = card["recipe"], card["recipe"]["stages"][-1]
    white = stage["sources"]["white"]
    recipe["datasets"], stage["sources"] = {white["dataset"]: {"folder": "photos"}}, {"white": white}
    recipe["stages"] = [stage | {"batch": 2}]
    onnx.helper.set_model_props(model, {"reband": json.dumps(card)})
    onnx.save(model, "mine.onnx")
    cli("export", "mine", "-o", "mine.int8.onnx", "--precision", "int8").assert_error("--data")
    cli("export", "mine", "-o", "mine.int8.onnx", "--precision", "int8", "--data", ".", "--steps", 20).assert_success()
    image = noisy(grey() if card["channels"] == 1 else photograph(), 25)
    assert 38 < psnr(reband.restore(image, model="mine", quality="fast"), reband.restore(image, model="mine")) < 60


def test_float16_halves_the_file_and_keeps_the_result(cli):
    network, card = load_network("grey-x1"), load_model("grey-x1").card
    torch.manual_seed(0)
    for weight in network.parameters():
        weight.data *= 1 + 0.001 * torch.randn_like(weight)  # off float16's grid, where the bundled ones lie
    Path("mine.onnx").write_bytes(export(network, card.model_copy(update={"precision": "float32"})))
    cli("export", "mine", "-o", "half", "--precision", "float16").assert_success()
    assert Path("half.onnx").stat().st_size < 0.6 * Path("mine.onnx").stat().st_size
    half, whole = (reband.restore(noisy(grey(), 25), model=each) for each in ("half", "mine"))
    assert np.abs(half - whole.astype(int)).max() <= 1


def test_channel_gains_change_the_features_but_not_the_result():
    torch.manual_seed(0)
    images = torch.rand(1, 3, 16, 16) - 0.5
    operations = record(Swift(3, 1, (8, 12), gated=True), images)
    gains, before = ChannelGains(operations), simulate(operations, images)
    for logarithms in gains.logarithms.values():
        logarithms.data.normal_()
    gains.fold_into(operations)
    after = simulate(operations, images)
    assert (after[1] - before[1]).abs().mean() > 0.1
    torch.testing.assert_close(after[-1], before[-1])


def test_int8_removes_its_own_rounding_with_the_noise():
    levels = np.random.default_rng(0).normal(128, 10, (1, 3, 32, 32)).round().astype(np.float32)
    model = load_model("colour-x1-white.int8")
    np.testing.assert_array_equal(model((levels + 0.4) / 255), model(levels / 255))


def test_simulated_grids_agree_with_pytorchs_and_ranges_follow_the_error():
    values = torch.randn(4000, generator=torch.Generator().manual_seed(0)).requires_grad_()
    ends = torch.tensor([-1.0, 1.55], requires_grad=True)
    ours, theirs = _OnGrid.apply(values, ends), torch.fake_quantize_per_tensor_affine(values, 0.01, 100, 0, 255)
    torch.testing.assert_close(ours, theirs)
    passed, expected = (torch.autograd.grad(each.sum(), values, retain_graph=True)[0] for each in (ours, theirs))
    assert (passed != expected).sum() <= 2 < (expected == 0).sum()
    for scale, sign in ((1, 1), (20, -1)):  # a range that clips should widen, and one that only rounds should narrow
        error = (_OnGrid.apply(values.detach(), ends * scale) - values.detach()).square().sum()
        assert torch.autograd.grad(error, ends)[0].sign().tolist() == [sign, -sign]


def test_models_lists_them_and_shows_a_card(cli):
    assert {line.split()[0] for line in cli("models").assert_success().out.splitlines()} == {*BUNDLED, *CLASSICAL}
    assert json.loads(cli("models", "colour-x2").assert_success().out)["scale"] == 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [(None, "without a reband card"), ({"format": 99}, "newer reband"), ({"scale": 0}, "scale")],
)
def test_a_foreign_or_newer_file_is_named(cli, change, cause):
    model = onnx.load(locate_model("grey-x1"))
    card = json.loads(model.metadata_props.pop().value)
    if change:
        onnx.helper.set_model_props(model, {"reband": json.dumps(card | change)})
    onnx.save(model, "other.onnx")
    cli("models", "other.onnx").assert_error("other.onnx", cause)


def test_cuda_comes_first_when_the_runtime_has_it(monkeypatch):
    offered = ["TensorrtExecutionProvider", runtime.CUDA, runtime.CPU]
    monkeypatch.setattr(runtime.onnxruntime, "get_available_providers", lambda: offered)
    (first, _), second = runtime.select_providers()
    assert (first, second) == (runtime.CUDA, runtime.CPU)


def run_without_extras(code, directory):
    absent = [
        "torch",
        "onnx",
        "safetensors",
        "scipy",
        "PIL",
        "distributed",
        "numba",
        "threadpoolctl",
        "fastapi",
        "uvicorn",
    ]
    script = f"import sys; sys.modules.update(dict.fromkeys({absent})); {code}"
    return subprocess.run([sys.executable, "-c", script], cwd=directory, capture_output=True, text=True)


def test_using_needs_no_extras_and_sends_no_telemetry(tmp_path):
    Image.fromarray(noisy(photograph())).save(tmp_path / "a.png")
    code = """
import os, numpy, reband, reband.degrade, reband.cli
reband.degrade.Jpeg(quality=50)(reband.SFM(rate=1)(numpy.ones((2, 1, 8, 8))))
reband.restore(numpy.eye(8))
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
sys.argv = ["reband", "restore", "a.png", "-o", "b.tif"]
reband.cli.main()"""
    assert run_without_extras(code.strip(), tmp_path).stderr == ""
    assert Path(tmp_path, "b.tif").exists()


@pytest.mark.parametrize(
    ("command", "extra"), [("train . -o m", "train"), ("restore a.png --model bm3d", "classical"), ("ui", "ui")]
)
def test_a_missing_extra_is_named(tmp_path, command, extra):
    Image.fromarray(grey()).save(tmp_path / "a.png")
    code = f"import reband.cli; sys.argv = 'reband {command}'.split(); reband.cli.main()"
    run = run_without_extras(code, tmp_path)
    assert (run.returncode, len(run.stderr.splitlines())) == (1, 1)
    assert f"'{extra}' extra" in run.stderr
