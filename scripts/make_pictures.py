"""Remake the example image and the README's pictures. Run from the repository's root, with chromium on the path."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from playwright.sync_api import sync_playwright
from skimage import data


def make_example() -> None:
    clean = data.astronaut()[16:336, 64:384]
    noisy = (clean + np.random.default_rng(0).normal(0, 25, clean.shape)).clip(0, 255).round().astype(np.uint8)
    for directory in ("examples", "src/reband/ui/static"):
        Image.fromarray(noisy).save(f"{directory}/astronaut.png", optimize=True)


def photograph_page() -> None:
    command = [sys.executable, "-m", "reband", "ui", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, sync_playwright() as playwright:
        try:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 960, "height": 600})
            page.goto(server.stdout.readline().split()[3])
            page.click("#example")
            page.wait_for_selector("#findings li")
            page.press("#canvas", "+")
            page.evaluate("document.activeElement.blur()")
            page.wait_for_timeout(1000)
            page.screenshot(path="docs/page.png")
        finally:
            server.terminate()


def plot_quality_against_time() -> None:
    section = Path("docs/measurements.md").read_text().split("## Quality against time")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (.+?) \| (.+?) \| ([\d.]+|unknown) \| ([\d.]+) \|$", section, re.MULTILINE)
    suites = list(dict.fromkeys(row[0] for row in rows))
    figure = Figure(figsize=(3.3 * len(suites) / 2, 6), layout="constrained")
    for suite, axes in zip(suites, figure.subplots(2, len(suites) // 2).flat, strict=True):
        points = []
        for _, name, time, score in (row for row in rows if row[0] == suite):
            if time == "unknown":
                axes.axhline(float(score), color="#1f2328", linestyle=":")
                axes.annotate(name, (0.025, float(score)), xytext=(0, 4), textcoords="offset points", fontsize=8)
            else:
                points.append((name, float(time), float(score)))
        ours = [point[1:] for point in points if point[0].startswith("reband")]
        axes.plot(*zip(*ours, strict=True), color="#1f6feb")
        for name, *place in points:
            peer = not name.startswith("reband")
            axes.plot(*place, "x" if peer else "o", color="#1f2328" if peer else "#1f6feb")
            rise = -12 if peer or name.endswith("fast") else 6
            axes.annotate(name, place, xytext=(0, rise), textcoords="offset points", ha="center", fontsize=8)
        axes.set(title=suite, xscale="log", xlabel="Time, as a share of DnCNN's", ylabel="PSNR, dB")
        axes.margins(y=0.18)
        axes.set_xlim(0.02, 8)
        axes.xaxis.set_major_formatter("{x:g}")
    figure.savefig("docs/quality-and-time.png", dpi=100)


if __name__ == "__main__":
    make_example()
    photograph_page()
    plot_quality_against_time()
