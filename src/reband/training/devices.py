"""Where training runs: a CPU, CUDA or Apple's MPS, in one process or in the several that `torchrun` starts."""

import ctypes
import os
import platform
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, distributed

from reband.errors import RebandError


def choose_device(name: str | None = None) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    usable = [kind for kind, present in available.items() if present]
    if name is not None and name not in usable:
        raise RebandError(f"device must be one that this machine has: {', '.join(usable)}")
    if (kind := name or usable[0]) == "cuda":
        if (number := int(os.environ.get("LOCAL_RANK", 0))) >= torch.cuda.device_count():
            raise RebandError(f"more processes than this machine's {torch.cuda.device_count()} GPU(s)")
        torch.cuda.set_device(number)
        return torch.device(kind, torch.cuda.current_device())
    _tune_cpu()
    return torch.device(kind)


@contextmanager
def within_memory() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # PyTorch has no narrower one for the CPU
        if "allocate memory" not in str(error) and "out of memory" not in str(error):
            raise
        raise RebandError("not enough memory; use a smaller network, batch or crop") from None


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if _is_shared() else 0


def _is_shared() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and "MASTER_ADDR" in os.environ


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    if not _is_shared():
        yield
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        distributed.destroy_process_group()


@torch.no_grad()
def average_over_processes(tensors: Iterable[Tensor]) -> None:
    """In place, and in one exchange."""
    if distributed.is_available() and distributed.is_initialized() and (parts := list(tensors)):
        flat = torch.cat([part.flatten() for part in parts]) / distributed.get_world_size()
        flat = flat if flat.is_cuda else flat.cpu()  # gloo knows nothing of MPS
        distributed.all_reduce(flat)
        for part, values in zip(parts, flat.split([part.numel() for part in parts]), strict=True):
            part.copy_(values.view(part.shape))


def all_agree(number: int, device: torch.device) -> bool:
    mean = torch.tensor([float(number)], device=device)
    average_over_processes([mean])
    off = (mean - number).abs()
    average_over_processes([off])
    return not _is_shared() or off.item() <= 1e-6 * mean.item()


def _tune_cpu() -> None:
    torch.set_flush_denormal(True)
    if platform.libc_ver()[0] == "glibc":
        # Otherwise every large tensor is mapped and page-faulted anew in every step.
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 1 << 25)
