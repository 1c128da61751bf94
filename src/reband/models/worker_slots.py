"""Two tiles run at a time, each in a worker slot with half of the cores.

That beats giving each all the cores in turn, as much of a small network's time goes to steps that only one can do.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

WORKER_SLOT_COUNT = 2

_semaphore = threading.Semaphore(WORKER_SLOT_COUNT)
_free_slots = list(range(WORKER_SLOT_COUNT))
_current_slot: ContextVar[int | None] = ContextVar("worker_slot", default=None)


@contextmanager
def acquire_worker_slot() -> Iterator[None]:
    """Wait for one, and hold it."""
    with _semaphore:
        token = _current_slot.set(number := _free_slots.pop())
        try:
            yield
        finally:
            _current_slot.reset(token)
            _free_slots.append(number)


def _reset_slots() -> None:
    """The threads that held them do not exist in a forked child."""
    global _semaphore, _free_slots
    _semaphore, _free_slots = threading.Semaphore(WORKER_SLOT_COUNT), list(range(WORKER_SLOT_COUNT))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_slots)


def get_contended_slot() -> int | None:
    """The caller's worker slot, unless it may as well have the other's cores too."""
    return None if _free_slots else _current_slot.get()
