"""Headers that claim too much, and the process and platform that reband runs in."""

import os
import resource
import struct
import subprocess
import sys
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tifffile
from PIL import Image
from scenes import grey, noisy
from test_photo_files import chunk

from reband import memory
from reband.inference.settings import Settings
from reband.models import Model, locate_model, runtime
from reband.ui.saving import format_command

OME = (
    '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"><Image ID="Image:0"><Pixels DimensionOrder="XYZCT" '
    'Type="uint8" SizeX="{}" SizeY="64" SizeZ="{}" SizeC="1" SizeT="1"><TiffData IFD="0" PlaneCount="{}"/></Pixels>'
    "</Image></OME>"
)


def run_python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=200, **options)


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize(
    "description",
    [
        OME.format(64, 10**9, 10**9),
        OME.format(10**11, 1, 1),
        "ImageJ=1.53\nimages=1000000000\nslices=1000000000",
        '{"shape": [1000000000, 64, 64]}',
    ],
    ids=["OME planes", "OME width", "ImageJ", "tifffile"],
)
def test_a_description_that_claims_a_billion_planes_allocates_nothing(cli, description, compression):
    tifffile.imwrite("a.tif", grey(64, 64), description=description, metadata=None, compression=compression)
    tracemalloc.start()
    run = cli("restore", "a.tif", "--strength", 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    if run.code:
        run.assert_error("1,000,000,000 planes")
    else:
        assert b"1000000000" not in Path("a_restored.tif").read_bytes()
        np.testing.assert_array_equal(tifffile.imread("a_restored.tif"), grey(64, 64))


def test_a_header_that_claims_more_than_the_file_holds_is_refused(cli, monkeypatch):
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 10**12)
    Image.fromarray(grey()).save("a.jpg")
    content = Path("a.jpg").read_bytes()
    Path("a.jpg").write_bytes(content.replace(struct.pack(">HH", 96, 128), struct.pack(">HH", 30000, 30000), 1))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 30000, 30000, 8, 0, 0, 0, 0))
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(b"")) + chunk(b"IEND", b""))
    tifffile.imwrite("a.tif", grey(), compression="zlib", metadata=None)
    with tifffile.TiffFile("a.tif", mode="r+") as tiff:
        for name in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            tiff.pages.first.tags[name].overwrite(30000)
    for path in ("a.jpg", "a.png", "a.tif"):
        for command in ("restore", "inspect"):
            cli(command, path).assert_error("30000x30000", "900.0 MB", "kB can hold")


def test_a_stack_beyond_the_available_memory_is_refused_with_both_sizes(cli, monkeypatch):
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 1_000_000_000)
    tifffile.imwrite("a.tif", np.zeros((50, 1000, 1000), np.uint8), compression="zlib")
    cli("restore", "a.tif", "--scale", 4).assert_error("50 planes of 1000x1000", "1.2 GB", "1.0 GB is available")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_the_address_space_limit_counts(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((100, 1000, 1000), np.uint8), compression="zlib")
    process = subprocess.run(
        [sys.executable, "-m", "reband", "restore", tmp_path / "a.tif", "--scale", "8"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (5 * 10**9,) * 2),
        capture_output=True,
        text=True,
    )
    assert "would need 6.9 GB" in process.stderr
    assert (process.returncode, len(process.stderr.splitlines())) == (1, 1)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_that_is_forked_during_a_restoration_restores():
    process = run_python("""
import multiprocessing, threading
import numpy as np
import reband

stack = np.random.default_rng(0).normal(100, 20, (6, 200, 200)).astype(np.float32)
expected, stop = reband.restore(stack), threading.Event()

def restore_until_stopped():
    while not stop.is_set():
        reband.restore(stack)

def check_result():
    np.testing.assert_allclose(reband.restore(stack), expected, atol=0.01)

(thread := threading.Thread(target=restore_until_stopped, daemon=True)).start()
for _ in range(4):
    stop.wait(0.05)
    (child := multiprocessing.get_context("fork").Process(target=check_result, daemon=True)).start()
    child.join(30)
    print(child.exitcode)
stop.set()
thread.join()
""")
    assert process.stdout.split() == ["0"] * 4, process.stderr


def test_a_host_programs_allocator_is_no_error(monkeypatch):
    def register_allocator(*_):
        raise RuntimeError("An allocator for this device has already been registered for sharing.")

    monkeypatch.setattr(onnxruntime, "create_and_register_allocator", register_allocator)
    runtime._share_one_arena.cache_clear()
    batch = noisy(grey())[None, None] / np.float32(255)
    assert Model(locate_model("grey-x1"))(batch).std() < batch.std()


def test_telemetry_is_disabled_by_call_too():
    code = "import onnxruntime; onnxruntime.disable_telemetry_events = lambda: print('off'); import reband.models"
    assert run_python(code).stdout == "off\n"


def test_wildcards_are_expanded_on_windows(cli, monkeypatch):
    class WindowsOs:
        name = "nt"

        def __getattr__(self, name):
            return getattr(os, name)

    monkeypatch.setattr("typer.core.os", WindowsOs())
    for name in ("a.png", "b[1].png"):
        Image.fromarray(grey(24, 32)).save(name)
    assert "2 restored" in cli("restore", "*.png", "-o", "out").assert_success().out


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a.png", "a.png"),
        ("it's a & b.png", '"it\'s a & b.png"'),
        ("$(calc) %PATH%[1].png", '"?(calc) ?PATH?[[]1].png"'),
    ],
)
def test_the_pages_command_is_quoted_for_windows(monkeypatch, name, expected):
    monkeypatch.setattr(sys, "platform", "win32")
    assert format_command(name, Settings(2)) == f"reband restore {expected} --scale 2"
