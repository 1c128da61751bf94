"""Running a batch on a Dask cluster whose workers see the same files. Needs the `cluster` extra."""

import logging
from collections.abc import Generator
from dataclasses import replace

from distributed import Client, as_completed
from distributed.comm.addressing import parse_address
from distributed.comm.registry import get_backend

from reband.batch.jobs import Job
from reband.batch.task import FileTask, Outcome
from reband.errors import RebandError


def run_on_cluster(jobs: list[Job], task: FileTask, scheduler: str) -> Generator[Outcome, None, None]:
    """Dask hands a lost worker's jobs to another; writes are atomic, so repeating one is safe."""
    # The client warns of each result that it has to ask for again, which is no problem of the user's.
    for name in ("distributed", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        get_backend(parse_address(scheduler)[0])  # a client that fails on this hangs when it is collected
        client = Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RebandError(f"cannot reach the scheduler {scheduler}: {error}") from None
    with client:
        futures = client.map(task, [_make_absolute(job) for job in jobs], key="restore-file", pure=False)
        job_of = dict(zip(futures, jobs, strict=True))
        for future in as_completed(futures, loop=client.loop):
            job = job_of.pop(future)
            try:
                yield replace(future.result(), job=job)
            except Exception as error:  # such as a file that exhausts the memory of one worker after another
                yield Outcome(job, "failed", f"{job.source}: failed on the cluster ({type(error).__name__}: {error})")


def _make_absolute(job: Job) -> Job:
    return replace(
        job,
        source=job.source.absolute(),
        destination=job.destination.absolute(),
        residual=job.residual and job.residual.absolute(),
    )
