import os
import resource
import shutil
import signal
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from distributed import LocalCluster
from PIL import Image
from scenes import grey, noisy, photograph

import reband
from reband.inference import pipeline


def make(*names, size=(24, 32)):
    for seed, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noisy(photograph(*size), seed=seed)).save(name)


def contents(directory="."):
    return {
        str(path.relative_to(directory)): path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()
    }


def start(*arguments, **options):
    command = [sys.executable, "-m", "reband", *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_a_folder_keeps_names_formats_and_sub_folders(cli):
    names = [
        "a.PNG",
        "scan[1].png",
        "-x %s.jpg",
        "ünï/深/b.tiff",
        ".hidden.webp",
        os.fsdecode(b"caf\xe9.tif"),
    ]
    make(*(f"in/{name}" for name in names))
    Path("in/notes.txt").write_text("not an image")
    Path("in/._a.PNG").write_bytes(b"\0\5\26\7")
    Path("in/loop").symlink_to(".")
    assert "6 restored, 0 failed" in cli("restore", "in", "-o", "out").assert_success().out
    assert sorted(contents("out")) == sorted(names)


def test_bad_files_are_reported_and_the_rest_go_on(cli):
    make("in/a.jpg", "in/z.png", "in/cut.jpg")
    Path("in/cut.jpg").write_bytes(Path("in/cut.jpg").read_bytes()[:-200])
    for name in ("phone.HEIC", "camera.nef", "empty\x1b[2J\n.png"):
        Path("in", name).touch()
    run = cli("restore", "in", "-o", "out")
    assert (run.code, run.out) == (1, "2 restored, 4 failed\n")
    assert sorted(contents("out")) == ["a.jpg", "z.png"]
    lines = sorted(run.err.splitlines())
    expected = [
        "camera.nef: camera RAW",
        "cut.jpg: damaged",
        r"empty\x1b[2J\n.png: the file is empty",
        "phone.HEIC: HEIC",
    ]
    assert all(words in line for words, line in zip(expected, lines, strict=True))


def test_an_existing_file_is_replaced_only_on_request(cli):
    make("a.png")
    Path("a_restored.png").write_text("precious")
    cli("restore", "a.png", "-o", "a_restored.png").assert_error("a_restored.png", "--overwrite")
    assert Path("a_restored.png").read_text() == "precious"
    cli("restore", "a.png", "-o", "a_restored.png", "--overwrite").assert_success()
    assert Path("a_restored.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["one", "two", "-o", "out"], "would both be written"),
        (["one", "--dtype", "float32"], "would both be written"),
        (["one", "-o", "one", "--overwrite"], "would replace the input"),
        (["one/a.png", "-o", "two/../one/a.png", "--overwrite"], "would replace the input"),
        (["one", "-o", "two/a.png"], "a folder is needed"),
        (["one/a.png", "-o", "a.gif"], "cannot write a.gif"),
        (["one", "missing.png"], "missing.png: no such file"),
        (["empty"], "no images"),
        (["one", "--scale", "9"], "scale"),
        (["one", "--scale", "big"], "--scale"),
        (["one", "--strength", "-1"], "strength"),
        (["one", "--dtype", "uint8"], "dtype"),
        (["one", "--model", "one/a.png"], "not an ONNX model"),
        (["one", "--deblur"], "--deblur"),
        (["one", "--sharpen"], "scale above 1"),
        ([], "Missing argument"),
    ],
)
def test_a_bad_command_gets_one_line_and_changes_nothing(cli, arguments, cause):
    make("one/a.png", "one/a.jpg", "two/a.png")
    Path("empty").mkdir()
    before = contents()
    cli("restore", *arguments).assert_error(cause)
    assert contents() == before


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp", "avif"])
def test_a_second_run_skips_only_what_is_truly_done(cli, suffix):
    make(f"in/a.{suffix}", f"in/b.{suffix}")
    cli("restore", "in", "-o", "out").assert_success()
    first = contents("out")
    Path(f"out/b.{suffix}").unlink()
    assert "1 restored, 0 failed, 1 skipped" in cli("restore", "in", "-o", "out").assert_success().out
    for other in (["--strength", 0.5], ["--scale", 2], ["--model", "grey-x1"]):
        run = cli("restore", "in", "-o", "out", *other)
        assert (run.code, run.err.count("other settings")) == (1, 2)
    shutil.copy(f"in/a.{suffix}", f"in/b.{suffix}")
    cli("restore", "in", "-o", "out").assert_error(f"b.{suffix}", "other settings or input")
    assert contents("out") == first
    assert "1 restored" in cli("restore", "in", "-o", "out", "--overwrite").assert_success().out


def test_earlier_results_are_not_new_inputs(cli):
    make("in/a.png")
    for _ in range(2):
        cli("restore", "in", "--residual").assert_success()
        cli("restore", "in", "-o", "in/out").assert_success()
        cli("restore", *Path("in").glob("*.png")).assert_success()
    assert sorted(contents("in")) == ["a.png", "a_restored.png", "a_restored_residual.png.tif", "out/a.png"]
    cli("restore", "in/out", "-o", "again").assert_success()
    assert list(contents("again")) == ["a.png"]


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_batch_leaves_whole_files_and_resumes(cli, ending):
    make(*(f"in/{index}.png" for index in range(16)), size=(300, 300))
    listening = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731 (a background job ignores it)
    process = start("restore", "in", "-o", "out", preexec_fn=listening)
    wait_for(lambda: any(Path("out").glob("*.png")))
    process.send_signal(ending)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode != 0
    finished = {name: data for name, data in contents("out").items() if name.endswith(".png")}
    assert f"{len(finished)} skipped" in cli("restore", "in", "-o", "out").assert_success().out
    cli("restore", "in", "-o", "whole").assert_success()
    assert contents("whole").items() <= contents("out").items()


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
def test_a_full_disk_leaves_the_old_file_and_nothing_else(cli, suffix):
    make(f"a.{suffix}", f"b.{suffix}", size=(200, 200))
    before = contents()
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))  # noqa: E731
    process = start("restore", f"a.{suffix}", "-o", f"b.{suffix}", "--overwrite", preexec_fn=limit)
    (line,) = process.communicate()[1].splitlines()
    assert "cannot write" in line or "too large" in line
    assert (process.returncode, contents()) == (1, before)


def test_writes_are_atomic_without_nameless_files_too(cli, monkeypatch):
    monkeypatch.setattr("reband.io.atomic._open_nameless", lambda *_: None)
    make("a.png", "b.tif")
    monkeypatch.setattr("reband.io.tiff_writing._append_children", lambda *_: os.write(-1, b""))
    cli("restore", ".").assert_error("b.tif")
    assert sorted(contents()) == ["a.png", "a_restored.png", "b.tif"]


@pytest.mark.parametrize("shape", [(1500, 1500), (36, 250, 250)])
def test_no_whole_image_is_ever_float(monkeypatch, shape):
    monkeypatch.setattr(pipeline.Pipeline, "tile_area", lambda *_: 250**2)
    image = np.resize(noisy(grey()), shape)
    reband.restore(grey())
    tracemalloc.start()
    reband.restore(image)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * image.size  # the result takes one byte a pixel, and a float copy would add four


def test_the_progress_bar_shows_on_a_terminal(cli, monkeypatch):
    make("a.png")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    shown = cli("restore", "a.png").err
    assert "100%" in shown
    assert "0:00:00" in shown


def test_a_cluster_finishes_the_batch_although_a_worker_is_killed(cli):
    make(*(f"in/{index}.png" for index in range(20)), size=(250, 250))
    Path("in/bad.png").write_text("not an image")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster:
        process = start("restore", "in", "-o", "out", "--scheduler", cluster.scheduler_address)
        wait_for(lambda: len(list(Path("out").glob("*.png"))) >= 3)
        os.kill(cluster.workers[0].pid, signal.SIGKILL)
        assert len(list(Path("out").glob("*.png"))) < 20
        out, err = process.communicate(timeout=180)
    assert (process.returncode, len(err.splitlines())) == (1, 1)
    assert "bad.png" in err
    assert "1 failed" in out
    cli("restore", "in", "-o", "local")
    assert len(contents("local")) == 20
    assert contents("local").items() <= contents("out").items()


def test_edited_results_and_unreadable_twins_do_not_stop_a_batch(cli):
    make("in/a.png", "in/a_restored.png", "in/b.jpg", "in/out/c.png")
    Path("in/b.nef").touch()
    run = cli("restore", "in", "--dtype", "float32")
    assert (run.code, len(run.err.splitlines())) == (1, 1)
    assert "1 failed" in run.out
    assert "2 restored, 2 failed" in cli("restore", "in").out
    cli("restore", "in", "-o", "in/out")
    assert not Path("in/out/out").exists()


def test_a_private_file_stays_private_when_it_is_replaced(cli):
    make("a.png", "b.png")
    Path("b.png").chmod(0o600)
    cli("restore", "a.png", "-o", "b.png", "--overwrite").assert_success()
    assert Path("b.png").stat().st_mode & 0o777 == 0o600


def test_a_mistyped_scheduler_address_gets_one_line(cli):
    make("a.png")
    cli("restore", "a.png", "--scheduler", "tpc://127.0.0.1").assert_error("scheduler")
