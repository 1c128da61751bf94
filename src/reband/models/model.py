"""A model file, opened for running."""

import hashlib
import json
import os
import threading
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from reband.errors import RebandError
from reband.models.card import FORMAT, METADATA_KEY, Card
from reband.models.runtime import CPU, InvalidModelError, open_session, run_session
from reband.models.worker_slots import WORKER_SLOT_COUNT, get_contended_slot
from reband.schema import describe_validation_error

BUNDLED = Path(__file__).parent / "bundled"
INT8 = ".int8"  # NAME.int8.onnx is the int8 model of NAME.onnx

MAX_ACTIVATION_SIZE = 18_000_000  # values in a worker slot; the runtime holds about four of them

_with_all_cores = threading.Lock()
_loading = threading.Lock()
_slot_locks = [threading.Lock() for _ in range(WORKER_SLOT_COUNT)]

# A fork waits until no thread is inside ONNX Runtime, whose own locks would stay held in the child.
for _lock in (_with_all_cores, _loading, *_slot_locks) if hasattr(os, "register_at_fork") else ():
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Model:
    def __init__(self, path: Path) -> None:
        self.path = path
        graph = path.read_bytes()
        try:
            self._session = open_session(graph)
        except InvalidModelError:
            raise RebandError(f"{path}: not an ONNX model file, or a damaged one") from None
        self.card = _parse_card(path, self._session.get_modelmeta().custom_metadata_map)
        self._get_slot_session = cache(
            lambda slot: open_session(graph, WORKER_SLOT_COUNT)
        )  # a session's threads are its own

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        """Run the graph on (N, C, H, W) float32, whose sides are multiples of the card's."""
        slot, fits = get_contended_slot(), batch[:, 0].size * self.card.widest_layer <= MAX_ACTIVATION_SIZE
        if slot is not None and fits and self._session.get_providers() == [CPU]:
            with _slot_locks[slot]:
                return run_session(self._get_slot_session(slot), batch)
        with _with_all_cores:
            return run_session(self._session, batch)


def _parse_card(path: Path, metadata: dict[str, str]) -> Card:
    try:
        fields = json.loads(metadata[METADATA_KEY])
        newer = fields["format"] > FORMAT
    except (KeyError, TypeError, ValueError):
        raise RebandError(f"{path}: an ONNX file without a reband card") from None
    if newer:
        raise RebandError(f"{path}: made by a newer reband; upgrade to use it")
    try:
        return Card.model_validate(fields)
    except ValidationError as error:
        raise RebandError(f"{path}: bad card: {describe_validation_error(error)}") from None


@cache
def list_bundled_names() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in BUNDLED.glob("*.onnx") if not path.stem.endswith(INT8)))


def locate_model(name_or_file: str | Path) -> Path:
    if str(name_or_file).removesuffix(INT8) in list_bundled_names() and (BUNDLED / f"{name_or_file}.onnx").exists():
        return BUNDLED / f"{name_or_file}.onnx"
    for path in (Path(name_or_file), Path(f"{name_or_file}.onnx")):
        if path.is_file():
            return path
    raise RebandError(f"{name_or_file}: no such model file; the bundled ones are {', '.join(list_bundled_names())}")


def locate_quantized_model(path: Path) -> Path:
    """The int8 model beside a model file, or else that file."""
    twin = path.with_suffix(f"{INT8}.onnx")
    return twin if twin.is_file() else path


def load_model(name_or_file: str | Path) -> Model:
    """Open a model that restores images."""
    model = open_model(locate_model(name_or_file))
    if model.card.gate:
        raise RebandError(f"{name_or_file}: a gate chooses among models, and restores no image itself")
    return model


def open_model(path: Path) -> Model:
    """Open a model file, or return it from the cache if it has not changed since."""
    status = path.stat()
    with _loading:
        return _load(path.absolute(), status.st_mtime_ns, status.st_size)


def compute_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@lru_cache(maxsize=16)
def _load(path: Path, modified: int, size: int) -> Model:
    return Model(path)


def add_model_suffix(output: Path) -> Path:
    return output if output.suffix == ".onnx" else Path(f"{output}.onnx")
