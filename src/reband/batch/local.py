"""Running a batch on this machine: while one file is in the network, another is read or written."""

import threading
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed

from reband.batch.jobs import Job
from reband.batch.task import FileTask, Outcome
from reband.models.runtime import count_usable_cores

SHARED_BYTES = 300_000_000  # files overlap only while their pixels fit into this; a larger one runs alone


class _Budget:
    def __init__(self) -> None:
        self._held: dict[Job, int] = {}
        self._changed = threading.Condition()

    def reserve(self, job: Job, size: int) -> None:
        self.release(job)
        with self._changed:
            self._changed.wait_for(lambda: not self._held or sum(self._held.values()) + size <= SHARED_BYTES)
            self._held[job] = size

    def release(self, job: Job) -> None:
        with self._changed:
            self._held.pop(job, None)
            self._changed.notify_all()


def run_batch(
    jobs: list[Job], task: FileTask, progress: Callable[[Job, float], None] = lambda job, share: None
) -> Generator[Outcome, None, None]:
    """Yield each job's outcome as it ends. Closing the iterator abandons the unfinished ones."""
    budget, stopped = _Budget(), threading.Event()

    def run(job: Job) -> Outcome:
        def advance(share: float) -> None:
            if stopped.is_set():
                raise CancelledError
            progress(job, share)

        try:
            return task(job, advance, lambda size: budget.reserve(job, size))
        finally:
            budget.release(job)

    pool = ThreadPoolExecutor(max(2, count_usable_cores() // 2))
    try:
        for future in as_completed([pool.submit(run, job) for job in jobs]):
            yield future.result()
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)
