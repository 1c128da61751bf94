"""`reband inspect`, `reband degrade` and `reband eval`."""

import csv
import json
import sys
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean
from typing import Annotated

from typer import Argument, Option

from reband.cli.output import escape_unprintable, print_message, progress_bar
from reband.cli.restore import Sharpen
from reband.errors import RebandError, prefix_errors

Steps = Annotated[
    list[str] | None, Option("--with", help="A degradation, such as 'gaussian-noise sigma=25/255'; may be repeated.")
]
Seed = Annotated[int, Option(min=0, help="Of the degradations.")]
Peak = Annotated[float | None, Option(help="The greatest value, such as 4095; else the type's.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Axes = Annotated[str | None, Option(help="What the dimensions are, such as ZCYX.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace existing files.")]


def inspect(
    image: Annotated[Path, Argument(help="An image or a stack.")],
    as_json: AsJson = False,
    plot: Annotated[Path | None, Option(help="Draw its spectra into this PNG, SVG or PDF file.")] = None,
    result: Annotated[Path | None, Option(help="With --truth: also plot which bands were restored.")] = None,
    truth: Annotated[Path | None, Option(help="The clean image.")] = None,
    scale: Annotated[int, Option(help="Name the models for this scale.")] = 1,
    quality: Annotated[str, Option(help="And for this quality: fast, balanced or best.")] = "balanced",
    sharpen: Sharpen = None,
    axes: Axes = None,
    overwrite: Overwrite = False,
) -> None:
    """Say what is wrong with an image, and what restoring will do."""
    from reband.evaluation.inspection import Inspection, make_analysis, name_channel_groups, summarize_inspections
    from reband.inference.settings import Settings
    from reband.io.storage import read_file

    if (result or truth) and not (result and truth and plot):
        raise RebandError("--result and --truth go together, and with --plot")
    settings, files = Settings(scale, axes=axes, quality=quality, sharpen=sharpen), []
    for path in filter(None, (image, result, truth)):
        with prefix_errors(path):
            files.append(name_channel_groups(read_file(path), axes))
        if plot and plot.exists() and plot.samefile(path):
            raise RebandError(f"the plot would replace the input {path}")
    if len(set(map(len, files))) > 1:
        raise RebandError("the image, the result and the truth must have the same channels")
    inspections = [Inspection.of(name, group, settings) for name, group in files[0].items()]
    if plot:
        from reband.evaluation.plots import plot_spectra

        pairs = list(zip(files[1].values(), files[2].values(), strict=True)) if truth else []
        plot_spectra(plot, inspections, pairs, overwrite)
    for line in (
        json.dumps(asdict(make_analysis(inspections)), indent=2).splitlines()
        if as_json
        else summarize_inspections(inspections)
    ):
        print_message(line)


def degrade(
    inputs: Annotated[list[Path], Argument(help="Images, or folders of them.")],
    output: Annotated[Path, Option("--output", "-o", help="A file or a folder.")],
    steps: Steps = None,
    seed: Seed = 0,
    peak: Peak = None,
    dtype: Annotated[str | None, Option(help="float32 writes TIFF that is neither clipped nor rounded.")] = None,
    axes: Axes = None,
    overwrite: Overwrite = False,
) -> None:
    """Blur, reduce, add noise to, compress or frequency-mask images."""
    from reband.batch.jobs import plan_batch
    from reband.evaluation.degrading import Degrader
    from reband.image.image import select_full_images
    from reband.inference.settings import Settings
    from reband.io.atomic import atomic_write
    from reband.io.formats import PNG, TIFF, get_format_by_suffix, validate_representable
    from reband.io.storage import read_file, write_file

    if not steps:
        raise RebandError("name at least one degradation with --with, such as --with 'gaussian-noise sigma=0.1'")
    degrader, settings = Degrader.parse(steps, seed, peak), Settings(axes=axes, dtype=dtype)
    plan = plan_batch(inputs, output, as_tiff=dtype is not None, lossless=True)
    if plan.problems:
        raise RebandError(plan.problems[0])
    with progress_bar("Degrading", len(plan.jobs)) as show:
        for done, job in enumerate(plan.jobs, 1):
            if (format := get_format_by_suffix(job.destination)) not in (PNG, TIFF) or not format:
                raise RebandError(f"cannot write {job.destination}: only PNG and TIFF add no loss of their own")
            with (
                prefix_errors(job.source),
                atomic_write(job.destination, overwrite=overwrite, source=job.source) as file,
            ):
                images = select_full_images(read_file(job.source), settings.axes)
                validate_representable(format, images, dtype=dtype)
                degraded = [degrader(each, job.source, dtype) for each in images]
                write_file(file, [replace(each, scale_factor=1 / degrader.reduction) for each in degraded], format)
            show(done)
    print_message(f"Wrote {len(plan.jobs)} file(s): {degrader}")


def eval_(
    results: Annotated[Path, Argument(help="Results; or, with --with, clean images to degrade and restore.")],
    truth: Annotated[Path | None, Argument(help="Their truths, by the same names.")] = None,
    steps: Steps = None,
    model: Annotated[str | None, Option(help="With --with: a model, or bicubic; else chosen for each image.")] = None,
    quality: Annotated[str, Option(help="With --with: fast, balanced or best.")] = "balanced",
    seed: Seed = 0,
    luma: Annotated[bool, Option("--luma", help="Score BT.601 luma, as super-resolution papers do.")] = False,
    border: Annotated[int, Option(min=0, help="Leave out this many pixels on each side.")] = 0,
    peak: Peak = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Score results against their truths, or a model under a degradation: PSNR and SSIM."""
    from reband.evaluation.degrading import Degrader
    from reband.evaluation.scoring import score_files, score_model
    from reband.inference.settings import Settings
    from reband.metrics import Protocol

    if bool(truth) == bool(steps) or (truth and (model or quality != "balanced")):
        raise RebandError("give either RESULTS and TRUTH, or clean images and --with (and perhaps --model)")
    protocol = Protocol(luma, border)
    if truth:
        scores, method = list(score_files(results, truth, protocol, peak)), "files as they are stored"
    else:
        degrader = Degrader.parse(steps or [], seed, peak)
        scores = list(score_model(results, degrader, Settings(model=model, quality=quality), protocol, peak))
        method = f"{model or 'default models'} ({quality}) on {degrader}"
    stated = f"{method}; {protocol}; peak {' or '.join(sorted({f'{score.peak:g}' for score in scores}))}"
    mean = {"psnr": fmean(score.psnr for score in scores), "ssim": fmean(score.ssim for score in scores)}
    rows = [(score.name, score.psnr, score.ssim) for score in scores] + [("mean", mean["psnr"], mean["ssim"])]
    if as_json:
        print(json.dumps({"protocol": stated, "images": list(map(asdict, scores)), "mean": mean}, indent=2))
    elif as_csv:
        cells = [
            (_escape_formula(name), f"{psnr:.4f}", f"{ssim:.5f}", _escape_formula(stated)) for name, psnr, ssim in rows
        ]
        csv.writer(sys.stdout, lineterminator="\n").writerows([("name", "psnr", "ssim", "protocol"), *cells])
    else:
        for name, psnr, ssim in rows:
            print_message(f"{psnr:6.2f} dB  SSIM {ssim:.4f}  {name}")
        print_message(f"Protocol: {stated}")


def _escape_formula(cell: str) -> str:
    """A spreadsheet must not take a file's name for a formula."""
    return "'" * cell.lstrip().startswith(("=", "+", "-", "@")) + escape_unprintable(cell)
