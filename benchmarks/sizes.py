"""Peak memory and time of the whole command on large inputs. Linux only; name some cases to run only those."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pyvips
import tifffile
from common import best_times, noisy_photograph

import reband
from reband.models import Model

MEASURED_COMMAND = """
import atexit, re, reband.cli
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
reband.cli.main()
"""
# Files, their suffix, shape and type, and the scale.
CASES = {
    "24mp-jpeg": (1, "jpg", (4000, 6000, 3), "uint8", 1),
    "24mp-jpeg-clean": (1, "jpg", (4000, 6000, 3), "uint8", 1),
    "24mp-16bit-tiff": (1, "tif", (4000, 6000, 3), "uint16", 1),
    "24mp-16bit-png": (1, "png", (4000, 6000, 3), "uint16", 1),
    "24mp-jpeg-x2": (1, "jpg", (4000, 6000, 3), "uint8", 2),
    "240mp-jpeg": (1, "jpg", (12650, 18975, 3), "uint8", 1),
    "200-planes": (1, "tif", (200, 256, 256), "uint16", 1),
    "2000-planes": (1, "tif", (2000, 256, 256), "uint16", 1),
    "folder-jpeg": (4, "jpg", (4000, 6000, 3), "uint8", 1),
    "folder-png": (24, "png", (1200, 1600, 3), "uint8", 1),
}


def make_pixels(shape: tuple[int, ...], dtype: str, sigma: float) -> np.ndarray:
    if shape[-1] == 3:
        pixels = noisy_photograph(*shape[:2], sigma=sigma)
    else:
        pixels = noisy_photograph(shape[0] * shape[1], shape[2], colour=False, sigma=sigma).reshape(shape)
    return pixels if dtype == "uint8" else pixels.astype(dtype) * 16


def write(path: Path, pixels: np.ndarray) -> None:
    if path.suffix == ".tif":
        tifffile.imwrite(path, pixels)
    else:
        image = pyvips.Image.new_from_array(pixels, interpretation="srgb" if pixels.itemsize == 1 else "rgb16")
        image.write_to_file(str(path), **({"Q": 92} if path.suffix == ".jpg" else {}))


def network_seconds(pixels: np.ndarray) -> float:
    """The graph alone on this image's tiles, with nothing else competing for the cores."""
    with mock.patch.object(Model, "__call__", autospec=True, side_effect=Model.__call__) as calls:
        reband.restore(pixels)
    runs = [call.args for call in calls.call_args_list if not call.args[0].card.gate]
    return best_times(lambda: [model(batch).size for model, batch in runs], rounds=2 if pixels.size < 1e7 else 1)[0]


def main() -> None:
    print("case            input MP  peak MB  one file's pixels MB  s/MP  times the network's time")
    for name in sys.argv[1:] or CASES:
        count, suffix, shape, dtype, scale = CASES[name]
        pixels = make_pixels(shape, dtype, sigma=0 if name.endswith("clean") else 10)
        with tempfile.TemporaryDirectory() as directory:
            write(first := Path(directory, f"0.{suffix}"), pixels)
            for index in range(1, count):
                first.with_stem(str(index)).hardlink_to(first)
            command = [sys.executable, "-c", MEASURED_COMMAND, "restore", directory, "--scale", str(scale)]
            start = time.perf_counter()
            output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
            seconds = time.perf_counter() - start
        peak, stored = int(output.split()[-1]) * 1024 / 1e6, pixels.nbytes * (1 + scale**2) / 1e6
        megapixels = count * pixels.size / (3 if shape[-1] == 3 else 1) / 1e6
        ratio = f"{seconds / count / network_seconds(pixels):25.2f}" if count > 1 else ""
        print(f"{name:15} {megapixels:8.0f} {peak:8.0f} {stored:21.0f} {seconds / megapixels:5.2f} {ratio}", flush=True)


if __name__ == "__main__":
    main()
