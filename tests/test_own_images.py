"""`reband train` without a recipe."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from scenes import grey, noise, noisy, photograph, psnr
from scipy import ndimage
from skimage import data

import reband
from reband.models import load_model
from reband.training import Recipe, load_network, train, trainer
from reband.training.checkpoint import Checkpoint
from reband.training.data import reading
from reband.training.data.layout import TrainingOptions
from reband.training.planning import plan_training

pytestmark = pytest.mark.usefixtures("training_directory")
FIELDS = [part for half in np.split(data.camera()[64:448, 64:448], 3) for part in np.split(half, 3, axis=1)][:6]


def save(name, image, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(name, image, **options) if name.endswith(".tif") else Image.fromarray(image).save(name, **options)


def planned(directory="in", **options):
    return plan_training(Path(directory), TrainingOptions(**options), reading.Store(Path()))


def repeats_in(plan):
    split = plan.splits["yours"]
    return sorted(len(example.repeats) for example in split.training + split.validation)


def striped(clean, seed):
    return (clean + noise(clean.shape, 8, seed) + noise((len(clean), 1), 20, seed + 99)).astype(np.float32)


@pytest.mark.parametrize(
    "pattern", ["in/{}_{}.png", "in/field{}/{}.png", "in/cell {} ({}).png", "in/{}_t00{}.ome.tif", "in/{1}/cell{0}.png"]
)
def test_repeats_are_found_by_name_and_duplicates_dropped(pattern):
    for field, clean in enumerate(FIELDS[:3]):
        for number, seed in enumerate([0, 1, 0, 2]):
            save(pattern.format(field, number), noisy(clean, seed=seed + 10 * field))
    plan = planned(noisy=True)
    assert repeats_in(plan) == [3, 3, 3]
    assert plan.summary.startswith("Found 9 captures of 3 fields: training by Noise2Noise, from grey-x1")


def test_repeats_with_smooth_noise_are_no_copies():
    for field, number in np.ndindex(3, 2):
        grain = ndimage.gaussian_filter(noise((128, 128), 30, 2 * field + number), 1.2)
        save(f"in/{field}_{number}.tif", (FIELDS[field] + grain).astype(np.float32))
    assert repeats_in(planned(noisy=True)) == [2, 2, 2]


def test_a_large_file_is_not_held_out_whole():
    save("in/a.tif", np.stack([data.camera()[:128]] * 9))
    for name in "bc":
        save(f"in/{name}.png", FIELDS[0])
    split = planned().splits["yours"]
    assert (len(split.training), len(split.validation)) == (10, 1)


def test_captures_are_repaired_as_in_restoring():
    for index, clean in enumerate(FIELDS[:3]):
        save(f"in/input/{index}.png", np.where(noise(clean.shape, 1) > 2, np.uint8(255), clean))
        save(f"in/truth/{index}.png", clean)
    example = planned().splits["yours"].training[0]
    assert psnr(example.capture, example.truth) > 35


def test_a_checkpoint_does_not_resume_on_other_images():
    def run():
        plan = planned("photos")
        trainer.fit(plan.recipe.adjusted(steps=1), plan.splits, Path("run"), lambda status: None)

    run()
    save("photos/2.png", data.astronaut()[200:328])
    with pytest.raises(reband.RebandError, match="other images"):
        run()


def test_a_few_large_fields_all_give_a_strip():
    for field, number in np.ndindex(4, 2):
        save(f"in/{field}_{number}.png", noisy(np.split(data.camera(), 4)[field], seed=2 * field + number))
    split = planned(noisy=True).splits["yours"]
    assert [example.capture.shape[1] for example in split.validation + split.training] == [64] * 4 + [448] * 4


def test_a_copy_that_was_saved_again_is_no_repeat():
    for field, clean in enumerate(FIELDS[:3]):
        save(f"in/{field}_1.png", noisy(clean, seed=field))
        save(f"in/{field}_2.jpg", noisy(clean, seed=field), quality=97)
    assert "3 single noisy images" in planned(noisy=True).summary


@pytest.mark.parametrize("second", [lambda index: FIELDS[index + 3], lambda index: np.roll(FIELDS[index], 3, axis=1)])
def test_names_alone_make_no_repeats(second):
    for index in range(3):
        save(f"in/{index}_1.png", noisy(FIELDS[index], seed=index))
        save(f"in/{index}_2.png", noisy(second(index), seed=index + 5))
    assert "6 single noisy images" in planned(noisy=True).summary


@pytest.mark.parametrize(("axes", "repeats"), [("TCYX", [4] * 4), ("ZCYX", [0] * 16)])
def test_a_stacks_time_axis_repeats_and_its_depth_does_not(axes, repeats):
    stack = [[noisy(FIELDS[channel], seed=2 * time + channel) for channel in range(2)] for time in range(4)]
    save("in/a.tif", np.array(stack, np.uint16) * 16 + 100, imagej=True, metadata={"axes": axes})
    plan = planned(noisy=True)
    assert repeats_in(plan) == repeats  # each is split into a strip to train on and one to validate on
    (training, *_), (validation, *_) = plan.splits["yours"].training, plan.splits["yours"].validation
    assert (np.concatenate([validation.capture, training.capture])[..., 0] == stack[0][0].astype(int) * 16 + 100).all()


@pytest.mark.parametrize(
    ("name", "image", "cause"),
    [
        ("input/extra.png", grey(), "extra.png: no truth"),
        ("truth/extra.png", grey(), "extra.png: no input"),
        (
            "input/1.tif",
            noisy(np.roll(FIELDS[1], (2, -3), (0, 1))),
            "1.tif: misaligned with its truth, by -3 px across",
        ),
        ("input/1.tif", noisy(FIELDS[4], 3), "1.tif: its truth shows something else"),
        ("input/1.tif", noisy(FIELDS[1])[:100], "1.tif: it is 128x100"),
        ("input/1.tif", noisy(FIELDS[1])[::2, ::2], "1.tif"),
        ("input/1.tif", np.stack([noisy(FIELDS[1])] * 5), "1.tif: it has 5 plane(s)"),
        ("input/1.tif", np.zeros((128, 128), np.uint8), "1.tif: all its pixels are the same"),
        ("truth/1.tif", np.where(FIELDS[1] > 200, np.nan, FIELDS[1]), "1.tif: has NaN"),
    ],
)
def test_a_bad_pair_is_named(cli, name, image, cause):
    for index, clean in enumerate(FIELDS[:3]):
        save(f"in/input/{index}.tif", noisy(clean))
        save(f"in/truth/{index}.tif", clean)
    save(f"in/{name}", image)
    cli("train", "in", "-o", "mine").assert_error(cause)
    assert not list(Path().glob("mine*"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--noisy", "--scale", 2], "cannot teach enlarging"),
        (["--minutes", 0], "above 0"),
        (["--minutes", 1, "--steps", 5], "either"),
        (["--recipe", "grey-x1", "--noisy"], "leave them out"),
        (["--device", "abacus"], "cpu"),
        (["--start", "nothing"], "no such model"),
        (["--like", "absent"], "absent"),
    ],
)
def test_wishes_that_cannot_be_met_are_named(cli, options, cause):
    cli("train", "photos", "-o", "mine", *options).assert_error(cause)


def test_a_tiny_image_is_named(cli):
    save("photos/icon.png", photograph(20, 20))
    cli("train", "photos", "-o", "mine").assert_error("icon.png: too small")


def test_pairs_give_the_scale_and_a_longer_exposure_is_matched():
    for index, clean in enumerate(FIELDS[:3]):
        small = clean.reshape(64, 2, 64, 2).mean(axis=(1, 3))
        save(f"in/input/{index}.tif", (small + 100 + noise(small.shape, 3)).astype(np.uint16))
        save(f"in/truth/{index}.tif", clean.astype(np.uint16) * 40 + 100)
    plan = planned()
    assert "3 pairs: training against their truths at x2" in plan.summary
    example = plan.splits["yours"].training[0]
    capture, truth = example.sample(example.capture, 1), example.sample(example.truth, 1, is_truth=True)
    assert (truth.mean(), truth.std()) == pytest.approx((capture.mean(), capture.std()), rel=0.06)


def test_data_beyond_the_memory_limit_train_alike(monkeypatch):
    def weights(name):
        plan = planned("photos")
        fitted = trainer.fit(plan.recipe.adjusted(steps=2), plan.splits, Path(name), lambda status: None)
        array = plan.splits["yours"].training[-1].capture
        while isinstance(array.base, np.ndarray):
            array = array.base
        return fitted.built.module.state_dict(), isinstance(array, np.memmap)

    in_memory, mapped = weights("first")
    assert not mapped
    monkeypatch.setattr(reading, "IN_MEMORY", 200_000)
    monkeypatch.setattr(reading, "SEGMENT", 300_000)
    on_disk, mapped = weights("second")
    assert mapped
    torch.testing.assert_close(on_disk, in_memory, rtol=0, atol=0)


@pytest.mark.parametrize("like", [False, True])
def test_stripes_are_learnt_from_single_noisy_images(cli, like):
    for index, clean in enumerate(FIELDS):
        save(f"in/{'abcdef'[index]}.tif", striped(clean, index))
        save(f"clean/{index}.png", clean)
    arguments = ["clean", "--like", "in"] if like else ["in", "--noisy"]
    out = cli("train", *arguments, "-o", "mine", "--steps", 120).assert_success().out
    assert "did not improve" not in out
    assert Image.open("mine.report.png").width > 600
    assert not load_model("mine").card.transposable
    clean = data.coins()[:200, :256]
    image = striped(clean, 50)
    trained, default, white = (
        psnr(reband.restore(image, model=name), clean) for name in ("mine", None, "grey-x1-white")
    )
    assert trained > max(default, white + 1)  # the default has trained on stripes, and the white model has not


def test_single_images_with_familiar_noise_leave_the_model_as_it_is(cli):
    for index, clean in enumerate(FIELDS):
        save(f"in/{'abcdef'[index]}.png", noisy(clean, seed=index))
    assert "only repeats could teach it more" in cli("train", "in", "--noisy", "-o", "mine").assert_success().out
    assert (reband.restore(noisy(grey()), model="mine") == reband.restore(noisy(grey()))).all()
    cli("train", "in", "--noisy", "-o", "mine", "--overwrite").assert_error("only repeats", "stays as it is")


def test_a_run_resumes_after_an_upgrade_that_would_start_it_from_another_model(cli):
    plan = planned("photos")
    fields = plan.recipe.adjusted(steps=2).as_data()
    fields["stages"][0]["network"]["arguments"]["widths"] = [32, 48]
    fields["stages"][0]["start_from"], fields["baseline"] = "colour-x1-white", ["colour-x1-white"]
    trainer.fit(Recipe.model_validate(fields), plan.splits, Path("mine.onnx.checkpoint"), lambda status: None)
    cli("train", "photos", "-o", "mine", "--steps", 3).assert_error("other settings")
    cli("train", "photos", "-o", "mine", "--steps", 2, "--start", "colour-x1").assert_error("other settings")
    assert "Resuming" in cli("train", "photos", "-o", "mine", "--steps", 2).assert_success().out


def test_a_worse_model_is_not_handed_back():
    plan = planned("photos")
    fields = plan.recipe.adjusted(steps=5).as_data()
    fields["stages"][0] |= {"optimiser": {"kind": "muon", "rate": 0.5}, "schedule": {"kind": "linear", "warm_up": 0}}
    result = train(Recipe.model_validate(fields), plan.splits, Path("mine.onnx"))
    assert result.score < result.baseline_score
    torch.testing.assert_close(*(load_network(name).state_dict() for name in ("mine", "colour-x1")), rtol=0, atol=0)


def test_a_budget_of_time_runs_the_whole_schedule_across_an_interruption(monkeypatch):
    plan, seen, now = planned("photos"), [], iter(range(10**6))
    recipe = plan.recipe.adjusted(minutes=0.2)
    monkeypatch.setattr(trainer, "time", type("Time", (), {"monotonic": lambda: next(now)}))  # a step takes a second
    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", -1)

    def interrupt(status):
        seen.append(status.progress)
        if status.step == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trainer.fit(recipe, plan.splits, Path("run"), interrupt)
    fitted = trainer.fit(recipe, plan.splits, Path("run"), interrupt)
    assert seen == pytest.approx(np.arange(1, 13) / 12)
    muon = fitted.objective.optimisers[0]
    assert muon.param_groups[0]["lr"] / muon.defaults["lr"] == pytest.approx(12 / 51 / 12)


def test_a_diverging_run_keeps_its_last_good_checkpoint(monkeypatch):
    plan = planned("photos")
    fields = plan.recipe.adjusted(steps=50).as_data()
    fields["stages"][0]["optimiser"] = {"kind": "adam", "rate": 1e6}
    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", -1)
    with pytest.raises(reband.RebandError, match="last good state"):
        trainer.fit(Recipe.model_validate(fields), plan.splits, Path("run"), lambda status: None)
    assert all(each.isfinite().all() for each in Checkpoint.load(Path("run")).tensors.values())


def test_mixed_precision_stays_close_to_single():
    network, batch = load_network("grey-x1").train(), torch.tensor(noisy(grey())[None, None] / np.float32(255))
    network.mixed_precision = ()
    single = network(batch)
    network.mixed_precision = ("cpu",)
    mixed = network(batch)
    assert mixed.dtype == torch.float32
    assert 0 < (mixed - single).std() < 1 / 255


RANKED = """
import sys, torch
from pathlib import Path
from reband.training import devices, trainer
from reband.training.objectives.sampler import Sampler
from reband.cli import main

fit, batch = trainer.fit, Sampler.batch
seen = []
Sampler.batch = lambda self, rng: seen.append(batch(self, rng)) or seen[-1]

def recorded(*arguments):
    fitted = fit(*arguments)
    torch.save([seen[0].inputs, fitted.built.module.state_dict()], f"rank{devices.rank()}.pt")
    return fitted

sys.modules["reband.training.runs"].fit = recorded
main()
"""


def test_two_processes_see_different_data_and_end_with_the_same_weights():
    Path("ranked.py").write_text(RANKED)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = [*launcher, "--nproc-per-node", "2", "ranked.py", "train", "photos", "-o", "mine", "--minutes", "0.02"]
    run = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert run.returncode == 0, run.stderr
    assert run.stdout.count("Found") == run.stdout.count("Wrote") == 1
    (first_batch, first), (second_batch, second) = (torch.load(f"rank{rank}.pt") for rank in range(2))
    assert not torch.equal(first_batch, second_batch)
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert not torch.equal(first["head.weight"], load_network("colour-x1").head.weight)
