"""Seconds from choosing a 24 MP JPEG in the page to its preview, and for one move of the strength slider."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import noisy_photograph
from PIL import Image
from playwright.sync_api import sync_playwright

MOVE = """() => {
  const [slider, start] = [document.getElementById("strength"), performance.now()];
  slider.value = Math.random();
  slider.dispatchEvent(new Event("input"));
  return performance.now() - start;
}"""


def main() -> None:
    command = [sys.executable, "-m", "reband", "ui", "--no-browser"]
    with (
        tempfile.TemporaryDirectory() as directory,
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
    ):
        try:
            Image.fromarray(noisy_photograph(4000, 6000)).save(path := Path(directory, "large.jpg"), quality=92)
            address = server.stdout.readline().split()[3]
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                for _ in range(3):
                    page = browser.new_page(viewport={"width": 1440, "height": 800})
                    page.goto(address)
                    page.wait_for_timeout(1000)
                    times = [time.perf_counter()]
                    page.set_input_files("#files", path)
                    for selector in ("#workspace", "canvas[data-previewed]"):
                        page.wait_for_function(f"() => document.querySelector('{selector}')?.checkVisibility()")
                        times.append(time.perf_counter())
                    page.wait_for_selector("#findings li")
                    slider = sorted(page.evaluate(MOVE) for _ in range(9))[4]
                    print(
                        f"open {times[1] - times[0]:.2f} s, preview {times[2] - times[1]:.2f} s, slider {slider:.0f} ms"
                    )
                    page.close()
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
