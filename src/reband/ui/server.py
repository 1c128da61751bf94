"""The page's server. It answers its own page on this machine, and nothing else."""

import secrets
import shutil
import signal
import socket
import tempfile
import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.requests import ClientDisconnect

from reband.api import list_models
from reband.batch.jobs import Job, append_to_stem
from reband.errors import EXPECTED_ERRORS, RebandError, describe_error
from reband.estimation.spectra import radial_power
from reband.inference.selection import resolve_scale
from reband.inference.settings import Settings
from reband.models import load_model
from reband.ops.resample import resize
from reband.ui.saving import SaveTask, format_command, make_stored_name
from reband.ui.uploads import OpenedImage, get_preview_area

LOOPBACK = "127.0.0.1"
LARGEST_UPLOAD = 4 * 2**30  # bytes
STATIC = Path(__file__).parent / "static"
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class Upload:
    name: str
    path: Path


def create_app(folder: Path, port: int, own_models: list[str]) -> FastAPI:
    app = FastAPI(openapi_url=None)
    _guard(app, port)
    models = [*own_models, *list_models()]
    uploads: dict[str, Upload] = {}
    savings: dict[str, SaveTask] = {}
    reading, read = threading.Lock(), lru_cache(maxsize=2)(OpenedImage.read)

    def upload_of(key: str) -> Upload:
        if key not in uploads:
            raise HTTPException(404, "this image is no longer open; add it again")
        return uploads[key]

    def opened_of(key: str) -> OpenedImage:
        with reading:
            return read(upload_of(key).path)

    def saving_of(key: str) -> SaveTask:
        if key not in savings:
            raise HTTPException(404, "nothing is being saved under this address")
        return savings[key]

    def cancel_all(upload: Upload) -> None:
        for token in [token for token, each in list(savings.items()) if each.job.source == upload.path]:
            cancel(token)

    def settings_of(scale: int = 1, strength: float = 1.0, quality: str = "balanced", model: str = "") -> Settings:
        if model and model not in models:  # any other would be a path on this machine
            raise RebandError("no such model")
        return Settings(scale, strength, model or None, quality=quality)

    def region_of(
        key: str,
        settings: Annotated[Settings, Depends(settings_of)],
        box: Annotated[list[int], Query(min_length=4, max_length=4)],
        layer: int = 0,
        plane: int = 0,
    ) -> list[np.ndarray]:
        left, top, right, bottom = (max(0, each) for each in box)
        return opened_of(key).region(layer, plane, (slice(top, bottom), slice(left, right)), settings)

    @app.get("/api/models")
    def get_models() -> list[str]:
        return models

    @app.post("/api/images")
    async def add(request: Request, name: Annotated[str, Query(min_length=1, max_length=1000)]) -> dict[str, Any]:
        key = secrets.token_hex(16)
        name = name.replace("\\", "/").rpartition("/")[2].strip(".") or "image"
        uploads[key] = Upload(name, folder / key / make_stored_name(name))
        try:
            await _receive(request, uploads[key].path)
            return {"key": key, "name": name} | await run_in_threadpool(lambda: opened_of(key).describe())
        except BaseException:
            shutil.rmtree(uploads.pop(key).path.parent, ignore_errors=True)
            raise

    @app.delete("/api/images/{key}")
    def remove(key: str) -> None:
        cancel_all(upload_of(key))
        shutil.rmtree(uploads.pop(key).path.parent, ignore_errors=True)
        read.cache_clear()

    @app.get("/api/images/{key}/overview")
    def overview(key: str, layer: int = 0, plane: int = 0) -> Response:
        return _pixels([opened_of(key).overview(layer, plane)])

    @app.get("/api/images/{key}/region")
    def region(images: Annotated[list[np.ndarray], Depends(region_of)]) -> Response:
        return _pixels(images)

    @app.get("/api/images/{key}/spectrum")
    def spectrum(
        images: Annotated[list[np.ndarray], Depends(region_of)], strength: float = 1
    ) -> dict[str, list[float]]:
        source, restored, *plain = (each / np.float32(65535) for each in images)
        before = resize(source, restored.shape[1] // source.shape[1])
        after = strength * restored + (1 - strength) * (plain[0] if plain else source)
        return {"before": radial_power(before).tolist(), "after": radial_power(after).tolist()}

    @app.get("/api/images/{key}/command")
    def command(key: str, settings: Annotated[Settings, Depends(settings_of)]) -> dict[str, Any]:
        words = format_command(upload_of(key).name, settings)
        return {"command": words, "scale": resolve_scale(settings), "area": get_preview_area(settings)}

    @app.get("/api/images/{key}/findings")
    def estimate(key: str, settings: Annotated[Settings, Depends(settings_of)]) -> list[str]:
        return opened_of(key).estimate(settings)

    @app.post("/api/images/{key}/savings")
    def save(key: str, settings: Annotated[Settings, Depends(settings_of)]) -> str:
        upload, token = upload_of(key), secrets.token_hex(16)
        cancel_all(upload)
        job = Job(upload.path, upload.path.with_stem(token))
        savings[token] = SaveTask(job, settings, append_to_stem(Path(upload.name), "_restored").name)
        return token

    @app.get("/api/savings/{key}")
    def progress(key: str) -> dict[str, Any]:
        saving = saving_of(key)
        return {
            "done": not saving.is_alive(),
            "progress": saving.progress,
            "error": saving.error,
            "notice": saving.notice,
        }

    @app.delete("/api/savings/{key}")
    def cancel(key: str) -> None:
        saving_of(key).cancelled.set()
        savings.pop(key).job.destination.unlink(missing_ok=True)

    @app.get("/api/savings/{key}/file")
    def download(key: str) -> FileResponse:
        if not (saving := saving_of(key)).job.destination.exists():
            raise HTTPException(404, "the result is not ready")
        return FileResponse(
            saving.job.destination, media_type="application/octet-stream", filename=saving.download_name
        )

    app.state.savings = savings
    app.mount("/", StaticFiles(directory=STATIC, html=True))
    return app


def _guard(app: FastAPI, port: int) -> None:
    hosts = {f"{name}{ending}" for name in (LOOPBACK, "localhost") for ending in (f":{port}", *[""] * (port == 80))}

    @app.middleware("http")
    async def guard(request: Request, call: Callable[[Request], Awaitable[Response]]) -> Response:
        # A foreign page can reach loopback through the browser, under its own origin or under a name of its own.
        host = request.headers.get("host", "")
        if host not in hosts or request.headers.get("origin", f"http://{host}") != f"http://{host}":
            response: Response = JSONResponse({"detail": "only reband's own page may use this server"}, 403)
        else:
            try:
                response = await call(request)
            except EXPECTED_ERRORS as error:
                # An error of the system names our temporary file, which means nothing to the user.
                response = JSONResponse({"detail": getattr(error, "strerror", None) or describe_error(error)}, 400)
            except ClientDisconnect:
                response = Response(status_code=400)
            except Exception as error:  # whatever one odd file provokes must not stop the page
                response = JSONResponse({"detail": f"unexpected {type(error).__name__}: {error}"}, 500)
        response.headers.update(HEADERS)
        return response

    @app.exception_handler(RequestValidationError)
    def refuse(request: Request, error: RequestValidationError) -> Response:
        return JSONResponse({"detail": "{loc[1]}: {msg}".format_map(error.errors()[0])}, 400)


async def _receive(request: Request, path: Path) -> None:
    too_large = HTTPException(413, f"it is larger than {LARGEST_UPLOAD / 2**30:g} GB; use reband restore")
    if int(request.headers.get("content-length", 0)) > LARGEST_UPLOAD:
        raise too_large
    path.parent.mkdir()
    with path.open("wb") as file:
        async for chunk in request.stream():
            if file.tell() + len(chunk) > LARGEST_UPLOAD:
                raise too_large
            file.write(chunk)


def _pixels(images: list[np.ndarray]) -> Response:
    shapes = ";".join(",".join(map(str, image.shape)) for image in images)
    body = b"".join(image.astype("<u2", copy=False).tobytes() for image in images)
    return Response(body, headers={"X-Shapes": shapes}, media_type="application/octet-stream")


def serve(port: int, own_models: list[str], ready: Callable[[str], None]) -> None:
    for name in (*own_models, "colour-x1-faint"):  # the likeliest one, so that the first preview need not wait
        load_model(name)
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise RebandError(f"cannot listen on port {port} ({error.strerror}); choose another with --port") from None
    # Being told to end, or losing the terminal, must remove the files as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if hasattr(signal, "SIGHUP"):  # the server catches only the other, and an exception in its loop can get lost
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    with listener, tempfile.TemporaryDirectory(prefix="reband-ui-", ignore_cleanup_errors=True) as folder:
        port = listener.getsockname()[1]
        app = create_app(Path(folder), port, own_models)
        try:
            ready(f"http://{LOOPBACK}:{port}/")
            uvicorn.Server(uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=2)).run([listener])
        except KeyboardInterrupt:
            pass
        finally:
            for saving in list(app.state.savings.values()):
                saving.cancelled.set()
                saving.join()
