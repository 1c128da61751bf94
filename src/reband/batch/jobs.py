"""From what the user named to a list of files to make. Nothing is decoded or written here."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from reband.errors import RebandError, describe_error
from reband.io.discovery import find_images
from reband.io.formats import ADVICE, PNG, TIFF, get_format_by_suffix
from reband.io.stamp import read_stamp

RESULT_ENDING = "_restored"


@dataclass(frozen=True)
class Job:
    source: Path
    destination: Path
    residual: Path | None = None
    is_destination_named: bool = False  # by the user, rather than derived from the source's name
    has_all_siblings: bool = False  # every TIFF in the source's directory is in the batch

    def rename_sibling(self, name: str) -> str:
        return name if self.destination.name == self.source.name else append_to_stem(Path(name), RESULT_ENDING).name


@dataclass
class BatchPlan:
    jobs: list[Job] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # directories that could not be listed
    earlier_results: int = 0  # found among the inputs, and left alone


def plan_batch(
    inputs: list[Path], output: Path | None, *, as_tiff: bool = False, lossless: bool = False, residual: bool = False
) -> BatchPlan:
    for path in inputs:
        if not path.exists():
            raise RebandError(f"{path}: no such file or folder")
    plan = BatchPlan()
    to_file = len(inputs) == 1 and not inputs[0].is_dir() and output is not None and not output.is_dir()
    if output and to_file and output.suffix.lower() in ADVICE:
        raise RebandError(f"cannot write {output}: name a PNG, JPEG, TIFF, WebP or AVIF file, or a folder")
    is_named = bool(output and to_file and get_format_by_suffix(output))
    if output and is_named:
        pairs = [(inputs[0], output)]
    elif output and output.exists() and not output.is_dir():
        raise RebandError(f"cannot write into {output}: it is a file, and a folder is needed")
    else:
        pairs = []
        for source, relative in _list_sources(inputs, output, plan):
            destination = output / relative if output else append_to_stem(source, RESULT_ENDING)
            if as_tiff and get_format_by_suffix(destination) is not TIFF and source.suffix.lower() not in ADVICE:
                destination = destination.with_suffix(".tif")
            elif lossless and get_format_by_suffix(destination) not in (TIFF, PNG):
                destination = destination.with_suffix(".png")
            pairs.append((source, destination))
    jobs = {(_get_identity(source), _get_identity(destination)): (source, destination) for source, destination in pairs}
    source_identities = {identity for identity, _ in jobs}

    @cache
    def is_directory_covered(directory: Path) -> bool:
        with suppress(OSError):
            siblings = (
                path for path in directory.iterdir() if get_format_by_suffix(path) is TIFF and path.name[:2] != "._"
            )
            return all(_get_identity(path) in source_identities or read_stamp(path) for path in siblings)
        return False

    for source, destination in jobs.values():
        beside = append_to_stem(destination, "_residual")
        beside = beside if get_format_by_suffix(beside) is TIFF else beside.with_name(f"{beside.name}.tif")
        has_all_siblings = not is_named and get_format_by_suffix(source) is TIFF and is_directory_covered(source.parent)
        plan.jobs.append(Job(source, destination, beside if residual else None, is_named, has_all_siblings))
    _validate_no_collisions(plan.jobs)
    if not (plan.jobs or plan.problems or plan.earlier_results):
        raise RebandError(f"no images in {', '.join(map(str, inputs))}")
    return plan


def _list_sources(inputs: list[Path], output: Path | None, plan: BatchPlan) -> list[tuple[Path, Path]]:
    """Each source with its path under the output directory."""
    sources = []
    for path in inputs:
        if path.is_dir():
            found = find_images(path, lambda error: plan.problems.append(describe_error(error)))
            if output and path.resolve() in output.resolve().parents:
                found = [source for source in found if not source.parent.resolve().is_relative_to(output.resolve())]
            # A result that was edited since has no stamp, but it still has its name.
            results = set() if output else {append_to_stem(source, RESULT_ENDING) for source in found}
            plan.earlier_results += sum(source in results for source in found)
            sources += [(source, source.relative_to(path)) for source in found if source not in results]
        else:
            sources.append((path, Path(path.name)))
    fresh = [pair for pair in sources if read_stamp(pair[0]) is None]
    # Naming nothing but results, as files or with a new place for them, is a deliberate second pass.
    if not fresh and (output or not any(path.is_dir() for path in inputs)):
        return sources
    plan.earlier_results += len(sources) - len(fresh)
    return fresh


def append_to_stem(path: Path, ending: str) -> Path:
    suffix = "".join(path.suffixes[-2:]) if path.stem.lower().endswith(".ome") else path.suffix
    return path.with_name(path.name.removesuffix(suffix) + ending + suffix)


def _get_identity(path: Path) -> str:
    real = os.path.realpath(path)
    return real.casefold() if sys.platform in ("darwin", "win32") else real


def _validate_no_collisions(jobs: list[Job]) -> None:
    sources = {_get_identity(job.source) for job in jobs}
    makers: dict[str, Path] = {}
    for job in jobs:
        for path in filter(None, (job.destination, job.residual)):
            identity = _get_identity(path)
            if identity in sources:
                raise RebandError(f"the result of {job.source} would replace the input {path}; choose another -o")
            if identity in makers:
                raise RebandError(f"{makers[identity]} and {job.source} would both be written to {path}")
            makers[identity] = job.source
