import http.client
import io
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import imagecodecs
import numpy as np
import pytest
import tifffile
from fastapi.testclient import TestClient
from PIL import Image, ImageCms
from playwright.sync_api import expect, sync_playwright
from scenes import grey, noisy, photograph

import reband
from reband.inference.settings import Settings
from reband.ui import server as ui_server
from reband.ui.uploads import OpenedImage

ODD_NAME = "-<img src=x onerror=alert(1)> it's $(é).jpg"
expect.set_options(timeout=60_000)


@dataclass
class Server:
    process: subprocess.Popen
    address: str
    temporary: Path

    def ask(self, method, path, body=None, **headers):
        connection = http.client.HTTPConnection(urlsplit(self.address).netloc, timeout=60)
        connection.request(method, path, body, {key.replace("_", "-"): value for key, value in headers.items()})
        response = connection.getresponse()
        return response.status, response.read(), response.headers

    def add(self, path):
        status, body, _ = self.ask("POST", f"/api/images?{urlencode({'name': path.name})}", path.read_bytes())
        return status, json.loads(body)


@contextmanager
def running(directory):
    command = [sys.executable, "-m", "reband", "ui", "--no-browser"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | {"TMPDIR": str(directory)}
    ) as process:
        try:
            yield Server(process, process.stdout.readline().split()[3], directory)
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running(tmp_path_factory.mktemp("server")) as started:
        yield started


@pytest.fixture
def files(tmp_path):
    Image.fromarray(noisy(photograph(200, 260))).save(tmp_path / ODD_NAME, quality=95)
    planes = [[noisy(grey() // (1 + z + c), seed=z).astype(np.uint16) * 16 for c in range(2)] for z in range(3)]
    tifffile.imwrite(tmp_path / "stack.tif", np.array(planes), imagej=True, metadata={"axes": "ZCYX"})
    (tmp_path / "bad.png").write_text("not an image")
    return tmp_path / ODD_NAME, tmp_path / "stack.tif", tmp_path / "bad.png"


@pytest.fixture
def page(server):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page, faults = browser.new_page(), []
        page.set_default_timeout(60_000)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("request", lambda request: request.url.startswith(server.address) or faults.append(request.url))
        page.goto(server.address)
        expect(page.locator("#model option", has_text="bm3d")).to_be_attached()
        yield page
        browser.close()
    assert not faults


def picture_on(page):
    return page.evaluate("document.getElementById('canvas').toDataURL()")


def changes_picture(page, action):
    before = picture_on(page)
    action()
    for _ in range(600):
        if picture_on(page) != before:
            return True
        page.wait_for_timeout(50)
    return False


def test_the_page_saves_what_its_command_writes(page, files, cli):
    page.set_input_files("#files", files)
    expect(page.locator("#errors")).to_have_text("bad.png: not a PNG, JPEG, TIFF, WebP or AVIF image")
    expect(page.locator("#findings")).to_contain_text("Restoring will use colour-x1")
    assert changes_picture(page, lambda: page.fill("#split", "20"))
    assert changes_picture(page, lambda: page.fill("#strength", "0.6"))

    def saved_equals_command(ending):
        expect(page.locator("#command")).to_contain_text(ending)
        with page.expect_download() as download:
            page.click("#save")
        wrote = cli(*shlex.split(page.inner_text("#command"))[1:]).assert_success().out
        assert Path(download.value.path()).read_bytes() == Path(wrote.removeprefix("Wrote ").strip()).read_bytes()
        return download.value.suggested_filename

    assert saved_equals_command("--strength 0.6").endswith("_restored.jpg")
    page.select_option("#images", label="stack.tif")
    page.select_option("#scale", "2")
    expect(page.locator("#findings")).to_contain_text("Channel 2:")
    expect(page.locator("#findings")).to_contain_text("colour-x2")
    assert changes_picture(page, lambda: page.fill("#white", "0.5"))
    assert changes_picture(page, lambda: page.fill("#plane", "2"))
    expect(page.locator("#plane-value")).to_have_text("3 of 3")
    assert saved_equals_command("--scale 2") == "stack_restored.tif"


def test_the_page_works_from_the_keyboard_in_a_narrow_window(page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.press("#example", "Enter")
    expect(page.locator("#findings")).to_contain_text("Noise: 2")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.press("#canvas", "+")
    expect(page.locator("#zoom")).to_have_text("200%")
    assert changes_picture(page, lambda: page.press("#canvas", "ArrowLeft"))
    assert changes_picture(page, lambda: page.press("[name=view]:checked", "ArrowRight"))
    expect(page.locator("#status")).to_contain_text("What was removed")
    assert changes_picture(page, lambda: page.press("[name=view]:checked", "ArrowRight"))
    page.press("#close", "Enter")
    expect(page.locator("#welcome")).to_be_visible()


@pytest.mark.parametrize("scale", [1, 2])
def test_a_preview_is_that_part_of_the_whole_result(server, tmp_path, scale):
    image = noisy(photograph(300, 340))
    Image.fromarray(image).save(tmp_path / "a.png")
    key = server.add(tmp_path / "a.png")[1]["key"]
    query = urlencode({"box": [101, 130, 171, 190], "scale": scale}, doseq=True)
    values = np.frombuffer(server.ask("GET", f"/api/images/{key}/region?{query}")[1], "<u2") / 257
    source, results = values[: 3 * 60 * 70].reshape(3, 60, 70), values[3 * 60 * 70 :]
    assert (source == image[130:190, 101:171].transpose(2, 0, 1)).all()
    for strength, part in zip((1, 0), results.reshape(-1, 3, 60 * scale, 70 * scale), strict=False):
        whole = reband.restore(image, scale, strength)[130 * scale : 190 * scale, 101 * scale : 171 * scale]
        assert np.percentile(np.abs(part.transpose(1, 2, 0) - whole)[8:-8, 8:-8], 99) < 1


def test_only_its_own_page_is_answered(server):
    status, _, headers = server.ask("GET", "/")
    assert status == 200
    assert "default-src 'self'" in headers["Content-Security-Policy"]
    assert urlsplit(server.address).hostname == "127.0.0.1"
    assert server.ask("GET", "/", Host="example.org")[0] == 403
    for origin in ("http://example.org", "null", "http://127.0.0.1:1"):
        assert server.ask("POST", "/api/images?name=a.png", b"x", Origin=origin)[0] == 403
    for path in ("/../server.py", "/%2e%2e/server.py", "/docs", "/openapi.json", "/api/images/0/overview"):
        assert server.ask("GET", path)[0] == 404


def test_bad_requests_get_plain_words_and_leave_nothing(server, files):
    before = set(server.temporary.rglob("image*"))
    assert server.add(files[2]) == (400, {"detail": "not a PNG, JPEG, TIFF, WebP or AVIF image"})
    assert set(server.temporary.rglob("image*")) <= before
    key = server.add(files[0])[1]["key"]
    own_file = urlencode({"model": reband.models.locate_model("grey-x1")})
    for query, cause in [(own_file, "no such model"), ("scale=x", "scale"), ("strength=2", "strength")]:
        status, body, _ = server.ask("GET", f"/api/images/{key}/command?{query}")
        assert (status, cause in json.loads(body)["detail"]) == (400, True)
    assert server.ask("GET", f"/api/images/{key}/overview?plane=1")[0] == 400


def test_uploads_are_capped_and_names_stay_text(tmp_path, files, monkeypatch):
    (directory := tmp_path / "held").mkdir()
    client = TestClient(ui_server.create_app(directory, 80, []), base_url="http://localhost")
    answer = client.post("/api/images", params={"name": "../../a\r\nb.jpg"}, content=files[0].read_bytes()).json()
    assert [path.name for path in directory.rglob("*.*")] == ["image.jpg"]
    client.delete(f"/api/images/{answer['key']}")
    monkeypatch.setattr(ui_server, "LARGEST_UPLOAD", 100)
    for content in (bytes(101), iter([bytes(60), bytes(60)])):
        assert client.post("/api/images?name=a.png", content=content).status_code == 413
    assert not list(directory.iterdir())


@pytest.mark.parametrize("gain", [np.uint8(1), np.uint16(257)])
def test_the_preview_follows_the_colour_profile(tmp_path, gain):
    image, profile = photograph(64, 80) // 2 + 40, imagecodecs.cms_profile("adobergb")
    tifffile.imwrite(tmp_path / "a.tif", image * gain, iccprofile=profile)
    resolved = ImageCms.profileToProfile(Image.fromarray(image), io.BytesIO(profile), ImageCms.createProfile("sRGB"))
    opened, resolved = OpenedImage.read(tmp_path / "a.tif"), np.moveaxis(np.asarray(resolved), 2, 0)
    assert np.abs(resolved.astype(int) - np.moveaxis(image, 2, 0)).mean() > 2
    before, after = opened.region(0, 0, np.s_[0:64, 0:80], Settings())
    for shown, allowed in ((opened.overview(0, 0), 0.5), (before, 0.5), (after, 1.5)):
        assert np.abs(shown / 257 - resolved).mean() < allowed


def test_a_damaged_colour_profile_does_not_stop_the_preview(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", image := photograph(64, 80), iccprofile=b"not a profile")
    assert (OpenedImage.read(tmp_path / "a.tif").overview(0, 0) // 257 == np.moveaxis(image, 2, 0)).all()


def test_a_cancelled_saving_leaves_no_file(tmp_path):
    (directory := tmp_path / "held").mkdir()
    app = ui_server.create_app(directory, 80, [])
    client = TestClient(app, base_url="http://localhost")
    tifffile.imwrite(tmp_path / "long.tif", np.stack([noisy(grey(256, 256))] * 300))
    key = client.post("/api/images?name=long.tif", content=(tmp_path / "long.tif").read_bytes()).json()["key"]
    token = client.post(f"/api/images/{key}/savings").json()
    saving = app.state.savings[token]
    client.delete(f"/api/savings/{token}")
    saving.join()
    assert saving.progress < 0.99
    assert [path.name for path in directory.rglob("*.*")] == ["image.tif"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_its_files_go_when_it_ends(tmp_path_factory, files, ending):
    with running(tmp_path_factory.mktemp("own")) as own:
        assert own.add(files[0])[0] == 200
        assert list(own.temporary.rglob("image.jpg"))
        own.process.send_signal(ending)
        assert own.process.wait(60) == 0
        assert not list(own.temporary.glob("reband-ui-*"))


def test_a_taken_port_is_named(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cli("ui", "--no-browser", "--port", taken.getsockname()[1]).assert_error("--port")
