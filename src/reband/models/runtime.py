"""ONNX Runtime, set up once for every graph that reband runs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import

import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as errors

onnxruntime.disable_telemetry_events()  # older builds do not read the variable

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
OUT_OF_MEMORY_MESSAGES = ("bad_alloc", "bad allocation", "Failed to allocate", "pthread_create failed")


class InvalidModelError(Exception):
    """The bytes are no graph that ONNX Runtime can run."""


def count_usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def select_providers() -> list[Any]:
    if CUDA not in onnxruntime.get_available_providers():
        return [CPU]
    # The default search re-times every convolution for each new tile shape.
    return [(CUDA, {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": 0}), CPU]


@cache
def _share_one_arena() -> None:
    """So that a batch that needs many graphs holds the working memory of only those that are running."""
    memory = onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    )
    # One block, split exactly: only the pages that are used become resident.
    settings = onnxruntime.OrtArenaCfg({"initial_chunk_size_bytes": 1 << 29, "max_dead_bytes_per_chunk": 1 << 16})
    with suppress(
        RuntimeError, errors.Fail, errors.InvalidArgument
    ):  # the host program has registered its own, which the sessions then share
        onnxruntime.create_and_register_allocator(memory, settings)


def open_session(graph: bytes, sharing: int = 1) -> onnxruntime.InferenceSession:
    """With its share of the cores, where so many run at once."""
    _share_one_arena()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = -(-count_usable_cores() // sharing)
    options.enable_mem_pattern = False  # it would reserve a new block for each tile shape
    options.enable_mem_reuse = False  # holding buffers back for later layers raises the peak by a fifth
    options.log_severity_level = 4  # failures arrive as exceptions
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # leave idle cores to the codecs
    try:
        with _raise_memory_errors():
            return onnxruntime.InferenceSession(
                graph, options, select_providers(), enable_fallback=select_providers() != [CPU]
            )
    except (
        errors.Fail,
        errors.InvalidArgument,
        errors.InvalidGraph,
        errors.InvalidProtobuf,
        errors.NotImplemented,
    ) as error:
        raise InvalidModelError from error


def run_session(session: onnxruntime.InferenceSession, batch: np.ndarray) -> np.ndarray:
    with _raise_memory_errors():
        return np.asarray(session.run(None, {"input": batch})[0])


@contextmanager
def _raise_memory_errors() -> Iterator[None]:
    """ONNX Runtime has no exception type for a failed allocation."""
    try:
        yield
    except Exception as error:
        if any(message in str(error) for message in OUT_OF_MEMORY_MESSAGES):
            raise MemoryError from error
        raise
