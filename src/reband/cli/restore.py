"""`reband restore`."""

import threading
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from reband.cli.output import print_error, print_message, progress_bar
from reband.errors import require_extra

if TYPE_CHECKING:
    from reband.batch.jobs import BatchPlan, Job
    from reband.batch.task import FileTask

Sharpen = Annotated[
    bool | None,
    Option("--sharpen/--no-sharpen", help="Undo blur when upscaling; by default, not in measurement data."),
]


def restore(
    inputs: Annotated[list[Path], Argument(help="Images, or folders of them.")],
    output: Annotated[
        Path | None, Option("--output", "-o", help="A file or a folder; else NAME_restored beside the input.")
    ] = None,
    scale: Annotated[int, Option(help="Enlarge this many times, 1 to 8.")] = 1,
    strength: Annotated[float, Option(help="From 0 (no denoising) to 1.")] = 1.0,
    model: Annotated[str | None, Option(help="A model's name or file; else chosen for each image.")] = None,
    quality: Annotated[str, Option(help="fast, balanced or best.")] = "balanced",
    sigma: Annotated[float | None, Option(help="The noise level in the file's units, for a classical model.")] = None,
    repair: Annotated[bool, Option(help="Replace impulses, hot pixels and dead pixels first.")] = True,
    sharpen: Sharpen = None,
    axes: Annotated[str | None, Option(help="What the dimensions are, such as ZCYX.")] = None,
    dtype: Annotated[str | None, Option(help="float32 writes TIFF that keeps fractions of a count.")] = None,
    residual: Annotated[bool, Option("--residual", help="Also write what was removed.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace existing files.")] = False,
    max_pixels: Annotated[int | None, Option(min=1, help="Refuse a plane of more; else a billion.")] = None,
    scheduler: Annotated[str | None, Option(help="Run on the Dask cluster at this address.")] = None,
) -> None:
    """Denoise images, and upscale them with --scale."""
    from reband.batch.jobs import plan_batch
    from reband.batch.task import FileTask
    from reband.inference.settings import MAX_PIXELS, Settings

    settings = Settings(scale, strength, model, axes, dtype, quality, sigma, repair, sharpen)
    plan = plan_batch(inputs, output, as_tiff=dtype is not None, residual=residual)
    for problem in plan.problems:
        print_error(problem)
    counts = _run(plan.jobs, FileTask.prepare(settings, overwrite, max_pixels or MAX_PIXELS), scheduler)
    counts["failed"] += len(plan.problems)
    _summarise(plan, counts)
    raise typer.Exit(1 if counts["failed"] else 0)


def _run(jobs: "list[Job]", task: "FileTask", scheduler: str | None) -> Counter[str]:
    from reband.batch.local import run_batch

    # A file's size is the best guess at its work that costs no decoding.
    left = {job: 1.0 + (job.source.stat().st_size if job.source.is_file() else 0) for job in jobs}
    sizes, done, counting = dict(left), 0.0, threading.Lock()
    counts: Counter[str] = Counter()
    with progress_bar("Restoring", sum(sizes.values())) as show:

        def advance(job: "Job", share: float) -> None:
            nonlocal done
            with counting:
                amount = min(left[job], share * sizes[job])
                left[job] -= amount
                done += amount
                show(done)

        if scheduler:
            with require_extra("cluster"):
                from reband.batch.cluster import run_on_cluster
        with closing(run_on_cluster(jobs, task, scheduler) if scheduler else run_batch(jobs, task, advance)) as batch:
            for outcome in batch:
                advance(outcome.job, 1)
                counts[outcome.status] += 1
                if outcome.status == "failed":
                    print_error(outcome.message)
                elif outcome.message:
                    print_message(outcome.message)
    return counts


def _summarise(plan: "BatchPlan", counts: Counter[str]) -> None:
    if len(plan.jobs) == 1 and not (plan.earlier_results or plan.problems):
        if counts["restored"]:
            print_message(f"Wrote {plan.jobs[0].destination}")
        elif counts["skipped"]:
            print_message(f"Skipped: {plan.jobs[0].destination} is already done with these settings")
        return
    parts = [f"{counts['restored']} restored", f"{counts['failed']} failed"]
    if counts["skipped"]:
        parts.append(f"{counts['skipped']} skipped (already done with these settings)")
    if plan.earlier_results:
        parts.append(f"{plan.earlier_results} earlier result(s) among the inputs left alone")
    print_message(", ".join(parts))
