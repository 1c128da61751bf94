"""What a result may replace, who may read it, and when it counts as done."""

import os
import shutil
import stat
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scenes import noisy, photograph

SUFFIXES = ["png", "jpg", "tif", "webp", "avif"]


def save_noisy(path, seed=0, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(noisy(photograph(), seed=seed)).save(path, **options)


def get_mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@pytest.fixture
def usual_umask():
    previous = os.umask(0o022)
    yield
    os.umask(previous)


@pytest.mark.parametrize(
    ("unrelated_path", "arguments"),
    [
        ("in/a_restored.png", ["in"]),
        ("in/a_restored.png", ["in/a.png"]),
        ("out/a.png", ["in", "-o", "out"]),
        ("b_residual.png.tif", ["in/a.png", "-o", "b.png", "--residual"]),
    ],
)
def test_overwrite_spares_a_derived_name_that_is_not_a_result(cli, unrelated_path, arguments):
    save_noisy("in/a.png")
    save_noisy(unrelated_path, seed=1)
    expected = Path(unrelated_path).read_bytes()
    cli("restore", *arguments, "--overwrite").assert_error(unrelated_path, "not a result of reband")
    assert Path(unrelated_path).read_bytes() == expected


def test_overwrite_spares_a_result_that_was_edited_and_kept_its_stamp(cli):
    save_noisy("a.jpg")
    cli("restore", "a.jpg").assert_success()
    edited = b"\xff\xd8\xff\xfe\0\6kept" + Path("a_restored.jpg").read_bytes()[2:]
    Path("a_restored.jpg").write_bytes(edited)
    cli("restore", "a.jpg", "--overwrite").assert_error("edited")
    assert Path("a_restored.jpg").read_bytes() == edited


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_damaged_result_is_not_done(cli, suffix):
    save_noisy(f"a.{suffix}")
    cli("restore", f"a.{suffix}", "--scale", 2).assert_success()
    expected = (path := Path(f"a_restored.{suffix}")).read_bytes()
    middle = len(expected) // 2
    path.write_bytes(expected[:middle] + bytes(2048) + expected[middle + 2048 :])
    cli("restore", f"a.{suffix}", "--scale", 2).assert_error("damaged", "--overwrite")
    assert "Wrote" in cli("restore", f"a.{suffix}", "--scale", 2, "--overwrite").assert_success().out
    assert path.read_bytes() == expected
    assert "Skipped" in cli("restore", f"a.{suffix}", "--scale", 2, "--overwrite").assert_success().out


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_result_of_format_1_is_recognised(cli, suffix):
    save_noisy(f"in/a.{suffix}")
    shutil.copy(Path(__file__).parent / f"stored/format-1/result.{suffix}", f"in/a_restored.{suffix}")
    shutil.copy(f"in/a_restored.{suffix}", f"in/moved.{suffix}")
    cli("restore", "in").assert_error("other settings")
    assert "1 restored, 0 failed, 2 earlier" in cli("restore", "in", "--overwrite").assert_success().out


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("strength", [0, 1])
def test_a_second_pass_is_recognised_by_its_own_stamp(cli, suffix, strength):
    save_noisy(f"a.{suffix}")
    cli("restore", f"a.{suffix}", "-o", f"b.{suffix}").assert_success()
    for expected in ("Wrote", "Skipped"):
        assert expected in cli("restore", f"b.{suffix}", "--strength", strength).assert_success().out


@pytest.mark.parametrize("options", [{}, {"lossless": True}])
@pytest.mark.parametrize("strength", [0, 1])
def test_a_webp_holds_its_stamp_and_bare_exif_in_the_extended_format(cli, options, strength):
    (exif := Image.Exif())[271] = "Lenscraft"
    save_noisy("plain.webp", **options)
    save_noisy("a.jpg", exif=exif)
    cli("restore", "plain.webp", "--strength", strength).assert_success()
    cli("restore", "a.jpg", "-o", "exif.webp").assert_success()
    for path in ("plain_restored.webp", "exif.webp"):
        content = Path(path).read_bytes()
        assert struct.unpack_from("<I", content, 4) == (len(content) - 8,)
        assert (content[12:16], b"RBND" in content) == (b"VP8X", True)
        assert np.asarray(Image.open(path)).shape == (96, 128, 3)
    assert content[content.index(b"EXIF") + 8 :].startswith(exif.tobytes()[6:])


@pytest.mark.usefixtures("usual_umask")
@pytest.mark.parametrize(("mode", "expected"), [(0o600, 0o600), (0o640, 0o640), (0o444, 0o644), (0o777, 0o644)])
@pytest.mark.parametrize("has_nameless_files", [True, False])
def test_a_result_is_no_more_readable_than_its_input(cli, monkeypatch, mode, expected, has_nameless_files):
    if not has_nameless_files:
        monkeypatch.setattr("reband.io.atomic._open_nameless", lambda *_: None)
    save_noisy("a.png")
    save_noisy("replaced.png")
    Path("a.png").chmod(mode)
    cli("restore", "a.png", "--residual").assert_success()
    cli("restore", "a.png", "-o", "replaced.png", "--overwrite").assert_success()
    cli("degrade", "a.png", "-o", "degraded.png", "--with", "gaussian-noise sigma=0.1").assert_success()
    paths = ["a_restored.png", "a_restored_residual.png.tif", "replaced.png", "degraded.png"]
    assert set(map(get_mode, paths)) == {expected}


@pytest.mark.usefixtures("usual_umask")
def test_a_private_directory_gives_a_private_one(cli):
    save_noisy("in/private/a.png")
    Path("in").chmod(0o755)
    Path("in/private").chmod(0o700)
    cli("restore", "in", "-o", "out").assert_success()
    assert (get_mode("out"), get_mode("out/private")) == (0o755, 0o700)
    cli("restore", "in/private/a.png", "-o", "out").assert_success()
    assert get_mode("out/a.png") == 0o600


@pytest.mark.usefixtures("usual_umask")
def test_another_group_does_not_inherit_the_inputs_group_permission(cli, monkeypatch):
    save_noisy("a.png")
    Path("a.png").chmod(0o640)
    monkeypatch.setattr(os, "getegid", lambda: Path("a.png").stat().st_gid + 1)
    cli("restore", "a.png").assert_success()
    assert get_mode("a_restored.png") == 0o600


def test_hidden_and_thumbnail_directories_are_skipped_unless_named(cli):
    for directory in ("in", "in/.thumbnails", "in/@eaDir/a.png", "in/trip/#recycle", "in/__MACOSX"):
        save_noisy(f"{directory}/b.png")
    assert "Wrote out/b.png" in cli("restore", "in", "-o", "out").assert_success().out
    assert "Wrote named/b.png" in cli("restore", "in/.thumbnails", "-o", "named").assert_success().out


def test_a_files_error_is_the_same_alone_and_in_a_batch(cli):
    for index in range(24):
        save_noisy(path := Path(f"in/{index}.{['png', 'jpg', 'webp'][index % 3]}"))
        content = path.read_bytes()
        path.write_bytes(content[:-2500] + b"\xff\xd0" * 200 + content[-2100:] if index % 2 else content[:-900])
    expected = [line for path in Path("in").iterdir() for line in cli("restore", path, "-o", "one").err.splitlines()]
    assert len(expected) >= 20
    assert sorted(cli("restore", "in", "-o", "all").err.splitlines()) == sorted(expected)
