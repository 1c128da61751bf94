"""Which files of a directory belong together."""

import re
from pathlib import Path

from reband.errors import RebandError
from reband.io.discovery import find_images
from reband.io.stamp import read_stamp

REPORT_ENDING = ".report.png"  # of the image that training leaves beside a model


def list_images(data: Path) -> list[Path]:
    paths = [data] if data.is_file() else [path for path in find_images(data) if not path.name.endswith(REPORT_ENDING)]
    if not paths:
        raise RebandError(f"no images in {data}")
    return paths


def list_captures(data: Path) -> list[Path]:
    """Without reband's own results, unless there is nothing else."""
    paths = list_images(data)
    return [path for path in paths if not read_stamp(path)] or paths


def bare(path: Path) -> Path:
    return path.with_name(re.sub(r"(?<=.)\.ome$", "", path.stem, flags=re.IGNORECASE))


def field_of(name: Path) -> Path:
    """NAME, for the bare names NAME_1, NAME-2, NAME (3) and NAME_t004."""
    return name.with_name(re.sub(r"(?<=[^.])[_ -][(t]?\d+\)?$", "", name.name))


def pair_with_truths(directory: Path, truths: Path, paths: list[Path], role: str) -> dict[Path, list[Path]]:
    """Each truth's files: NAME in any format, NAME_restored, or NAME_1, NAME_2, ... Nothing may be left over."""
    pairs = {truth: list[Path]() for truth in list_images(truths)}
    if directory.is_file() and truths.is_file():
        return {truths: paths}
    if directory.is_file() or truths.is_file():
        raise RebandError(f"{directory} and {truths} must both be files, or both folders")
    by_name = {bare(path.relative_to(truths)): path for path in pairs}
    if len(by_name) < len(pairs):
        raise RebandError(f"{min(set(pairs) - set(by_name.values()))}: another truth has the same name")
    for path in paths:
        name = bare(path.relative_to(directory))
        plain = name.with_name(name.name.removesuffix("_restored") or name.name)
        if not (truth := by_name.get(name) or by_name.get(plain) or by_name.get(field_of(plain))):
            raise RebandError(f"{path}: no truth of this name in {truths}")
        pairs[truth].append(path)
    if unmatched := [truth for truth, found in pairs.items() if not found]:
        raise RebandError(f"{unmatched[0]}: no {role} of this name in {directory}")
    return pairs
