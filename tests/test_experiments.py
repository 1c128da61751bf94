import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import fft, special
from skimage import color, data, metrics

from reband import degrade
from reband.experiments import figures
from reband.experiments.cases import Case, cases
from reband.experiments.changes import change
from reband.experiments.definition import BUDGETS, Budget, Column, Experiment, Images, Plan, load_experiments
from reband.experiments.definition import Test as Trial
from reband.experiments.scoring import score
from reband.training import load_recipe
from reband.training.checkpoint import Checkpoint
from reband.training.data.datasets import load_dataset
from reband.training.trainer import fit
from reband.training.weights import build

EXPERIMENTS = load_experiments("all")

BUDGET = """
description = "Tiny."
images.div2k = { folder = "photos", crop = 48 }

[changes."*"]
"datasets.*.folder" = "photos"
"stages.*.steps" = 2
"stages.*.batch" = 2
"stages.*.crop" = 16
"stages.wdsr.network.arguments" = { width = 4, blocks = 1 }
"stages.rrdb.network.arguments" = { width = 4, blocks = 1, growth = 2 }
"""

EXPERIMENT = """
description = "Mine"
images = "div2k"
scale = 2
crops = ["$noisy"]
columns = [
    { title = "clean", degrade = ["bicubic factor=2"] },
    { title = "$noisy", degrade = ["bicubic factor=2", "gaussian-noise sigma=0.1"] },
]
rows = [
    { title = "Bicubic | <b>" },
    { title = "Untuned", recipe = "wdsr", stages = 1, published = [30, 20] },
    { title = "Tuned", recipe = "wdsr", against = "Untuned", published = [29, 25] },
    { title = "Median", recipe = "wdsr-median-pre" },
]
"""


@pytest.fixture
def reproduce(cli, training_directory):
    Path("tiny.toml").write_text(BUDGET)
    Path("mine.toml").write_text(EXPERIMENT)
    return lambda *arguments: cli("reproduce", *arguments, "--budget", "tiny.toml")


def plans(budget):
    return [Plan(name, each, Budget.from_toml(budget, BUDGETS)) for name, each in EXPERIMENTS.items()]


def recipes(plan):
    rows = [row for row in plan.experiment.rows if row.recipe]
    tests = [test for test in plan.tests() if test.column.changes] or plan.tests()[:1]
    return {
        (row.title, test.column.title): (row, test, plan.recipe(row, test.column, 0)) for row in rows for test in tests
    }


@pytest.mark.parametrize("budget", ["reduced", "paper"])
def test_every_run_fits_its_column_and_differs_from_its_baseline_only_in_sfm(budget):
    networks = {}
    for plan in plans(budget):
        found = recipes(plan)
        for row, test, recipe in found.values():
            last = recipe.stages[-1].network
            if "denoiser" not in last.arguments:
                with torch.device("meta"):
                    key = last.model_dump_json()
                    network = networks[key] = networks.get(key) or build(last).module
                assert (network.scale, network.channels) == (test.scale, test.channels), (plan.name, row.title)
            if row.against:
                ours, theirs = recipe.as_data(), found[row.against, test.column.title][2].as_data()
                assert ours["stages"][-1]["sfm"]["rate"] > 0 == max(each["sfm"]["rate"] for each in theirs["stages"])
                for each in (ours, theirs):
                    change(each, "stages.*.sfm", None)
                    change(each, "stages.*.objective.target", None)  # without SFM, both are the same
                assert ours == theirs


def test_the_paper_budget_leaves_the_recipes_as_they_are():
    plan = next(each for each in plans("paper") if each.name == "table3")
    (stage,) = load_recipe("memnet").stages
    assert recipes(plan)["MemNet + SFM", "noise 10"][2].stages == [stage.model_copy(update={"sfm_apart": True})]
    assert len(plan.tests()) == 10


def test_the_reduced_budget_trains_on_no_image_that_it_scores():
    budget = Budget.from_toml("reduced", BUDGETS)
    for plan in plans("reduced"):
        for *_, recipe in recipes(plan).values():
            for dataset in (each for each in recipe.datasets.values() if not each.folder.startswith("train/")):
                assert dataset.folder == "test/fmd/input"
                assert dataset.exclude == budget.images["fmd-mixed"].include


def test_the_paper_budget_leaves_out_the_test_field(tmp_path):
    plan = next(each for each in plans("paper") if each.name == "table4")
    dataset = recipes(plan)["N2N", "M16"][2].datasets["fmd"]
    for field in (18, 19, 20, 190):
        (directory := tmp_path / f"fmd/Confocal/raw/{field}").mkdir(parents=True)
        for number in range(2):
            noise = np.random.default_rng([field, number]).integers(30, size=(128, 128), dtype=np.uint8)
            Image.fromarray(data.camera()[field:, 200:][:128, :128] // 2 + noise).save(directory / f"{number}.png")
    split = load_dataset(tmp_path, dataset, False)
    assert {each.path.parent.name for each in split.training + split.validation} == {"18", "20", "190"}


def test_each_noise_level_trains_its_own_networks():
    plan = next(each for each in plans("reduced") if each.name == "table5")
    stages = recipes(plan)["Autoencoder in", "noise 0.2"][2].stages
    steps = [step for stage in stages for source in stage.sources.values() for step in source.degrade]
    assert [step.sigma for step in steps if step.kind == "gaussian-noise"] == [0.2, 0.2]


def test_a_grid_is_trained_once_scored_and_written(reproduce, cli):
    out = reproduce("mine.toml").assert_success().out
    assert out.count("Training") == 3
    cells = {
        (each["row"], each["column"]): each
        for each in json.loads(Path("reproduced/tiny/mine.json").read_text())["cells"]
    }
    tuned, untuned = (cells[row, "$noisy"]["scores"][0]["psnr"] for row in ("Tuned", "Untuned"))
    text = Path("reproduced/tiny/mine.md").read_text()
    assert f"| {tuned:.2f} (25.00) |" in text
    assert f"| {tuned - untuned:+.2f} (+5.00) |" in text
    assert r"| Bicubic \| \<b\> |" in text
    assert "these do not beat their (bicubically enlarged) input: Median" in text
    assert min(Image.open(f"reproduced/tiny/mine{name}.png").width for name in ("", "-crops")) > 500
    assert len(list(Path("reproduced/runs").glob("*.checkpoint"))) == 3  # the first stage is shared

    Path("photos/0.png").touch()
    assert "Training" not in reproduce("mine.toml").assert_success().out
    assert Path("reproduced/tiny/mine.md").read_text() == text

    # Sharing a stage gives what training the whole recipe gives.
    plan = Plan("mine", load_experiments("mine.toml")["mine"], Budget.from_toml("tiny.toml", BUDGETS))
    whole = fit(recipes(plan)["Tuned", "clean"][2], Path(), Path("whole.checkpoint"), lambda status: None)
    shared = Checkpoint.load(Path("reproduced/runs", cells["Tuned", "clean"]["runs"][0]["checkpoint"])).network(1)
    torch.testing.assert_close(shared.module.state_dict(), whole.built.module.state_dict())

    Image.fromarray(data.chelsea()).save("photos/3.png")
    assert reproduce("mine.toml").assert_success().out.count("Training") == 3


def test_the_figures_are_drawn(reproduce):
    for number in "123":
        reproduce(f"figure{number}").assert_success()
        assert np.asarray(Image.open(f"reproduced/tiny/figure{number}.png")).std() > 10
    assert "as a share of the truth's" in Path("reproduced/tiny/figure2.md").read_text()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"div2k"', '"other"', "none of its images"),
        ("scale = 2", "scale = 4", "not 4 times smaller"),
        ('against = "Untuned"', 'against = "Nothing"', "against"),
        ("[29, 25]", "[29]", "published"),
        ("stages = 1", 'changes."stages.7.steps" = 1', "stages.7.steps"),
        ("stages = 1", 'changes."stages.0.stepz" = 1', "stepz: unknown key"),
        ("sigma=0.1", "sigmo=0.1", "sigmo"),
        ('{ title = "Bicubic | <b>" }', '{ title = "BM3D", model = "bm4d" }', "no such model"),
        ('"clean", ', '"clean", changes."stages.*.sources.nosy.weight" = 1, ', "none of the recipes"),
        ("stages = 1", 'changes."stages.1.crop" = 100', "smaller than the 200 px crop"),
        ("stages = 1", "changes.stages = 3", "stages"),
        ("wdsr-median-pre", "wdsr-mean-pre", "no such recipe"),
    ],
)
def test_a_fault_is_named_before_anything_trains(reproduce, old, new, cause):
    Path("mine.toml").write_text(EXPERIMENT.replace(old, new))
    reproduce("mine.toml").assert_error(cause)
    assert not list(Path().glob("reproduced/*/*"))


def test_names_and_missing_data(cli):
    listed = {line.split()[0] for line in cli("reproduce").assert_success().out.splitlines()}
    assert {f"table{number}" for number in range(1, 7)} | {"figure1", "figure2", "figure3"} < listed
    assert set(load_experiments("seeds")) == {"seeds-denoising", "seeds-enlarging"}
    cli("reproduce", "table7").assert_error("table6")
    cli("reproduce", "table3", "--data", "nowhere").assert_error("nowhere/test/bsd68")


def test_scores_agree_with_scikit_image_and_the_bands_add_up():
    truth = data.astronaut()[:64, :96] / 255
    result = (truth + np.random.default_rng(0).normal(0, 0.05, truth.shape)).clip(0, 1)
    case = Case("a", truth[::2, ::2].transpose(2, 0, 1), truth.transpose(2, 0, 1))
    experiment = Experiment(
        description="", figure="signal-to-noise", measures=["psnr", "luma", "low-band", "high-band"]
    )
    found = score(lambda _: result.transpose(2, 0, 1), [case], experiment)
    lumas = [color.rgb2ycbcr(each)[2:-2, 2:-2, 0] for each in (truth, result)]
    assert found["psnr"] == pytest.approx(metrics.peak_signal_noise_ratio(truth, result))
    assert found["luma"] == pytest.approx(metrics.peak_signal_noise_ratio(*lumas, data_range=255))
    errors = fft.dctn(result - truth, axes=(0, 1), norm="ortho")
    low = np.hypot(*np.indices((64, 96))) < np.hypot(64, 96) / 2
    for name, band in (("low-band", low), ("high-band", ~low)):
        assert found[name] == pytest.approx(-10 * np.log10(np.mean((errors * band[..., None]) ** 2)), abs=0.01)


def test_captures_are_averaged_and_pairs_stay_aligned(tmp_path):
    truth = data.camera()[:100, :130] // 2
    for part in ("input", "truth"):
        (tmp_path / part).mkdir()
    Image.fromarray(truth).save(tmp_path / "truth/a.png")
    for number in range(5):
        Image.fromarray(truth + 10 * number).save(tmp_path / f"input/a_{number}.png")
    trial = Trial(Column(title="", averaged=2), Images(folder=".", pairs=True, crop=42), [], 2, 1)
    found = list(cases(tmp_path, trial))
    assert [each.truth.shape for each in found] == [(1, 42, 42)] * 2
    for case, offset in zip(found, (5, 25), strict=True):
        np.testing.assert_allclose(case.input, degrade.Bicubic(factor=2)(case.truth, 0) + offset / 255, atol=1e-5)


def test_figure_1_counts_what_the_paper_derives():
    radii, central = figures.zeroed_by_radius("central")
    np.testing.assert_allclose(central, 2 * radii * (1 - radii), atol=0.05)
    targeted = special.erfc(abs(radii - 0.85) / 0.15 / 2**0.5)
    np.testing.assert_allclose(figures.zeroed_by_radius("targeted")[1], targeted, atol=0.05)


def test_the_ablations_noises():
    zeros = np.zeros((8, 1, 96, 96), np.float32)
    ramp = degrade.ShapedNoise(sigma=0.2, ramp=0.1)(zeros, 0)
    np.testing.assert_allclose(ramp.std(axis=(0, 1, 2)), np.linspace(0.1, 0.3, 96), rtol=0.12)
    smooth = degrade.ShapedNoise(sigma=1, smoothing=3)(zeros, 0)[..., 9:-9, 9:-9]
    assert smooth.std() == pytest.approx(1 / (2 * np.pi**0.5 * 3), rel=0.1)
    power = np.square(fft.dctn(degrade.ShapedNoise(sigma=1, cut="high-cut")(zeros, 0), axes=(2, 3), norm="ortho"))
    assert power[..., 48:, 48:].max() < 1e-6 < 0.9 < power[..., :48, :48].mean() < 1.1
