"""A test's inputs and truths, as (C, H, W) floats from 0 to 1."""

import zlib
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from reband.errors import RebandError
from reband.evaluation.degrading import parse_step
from reband.experiments.definition import Images, Test
from reband.frequency import Masking
from reband.io.pairing import list_images, pair_with_truths
from reband.ops.resample import resize
from reband.training.data.datasets import HOLD_OUT_EVERY
from reband.training.data.examples import as_sample
from reband.training.data.reading import Reader, Store


class Case(NamedTuple):
    name: str
    input: np.ndarray
    truth: np.ndarray


def list_files(data: Path, images: Images) -> dict[Path, list[Path]]:
    """Each truth, and its real captures if it has any."""
    directory = data / images.folder
    if images.pairs:
        found = pair_with_truths(directory / "input", directory / "truth", list_images(directory / "input"), "input")
    else:
        found = {path: [] for path in list_images(directory)}
    truths = list(found)[:: HOLD_OUT_EVERY if images.held_out else 1]
    if not (kept := {truth: found[truth] for truth in truths if any(map(truth.match, images.include))}):
        raise RebandError(f"{directory}: no image is named like {' or '.join(images.include)}")
    return kept


def cases(data: Path, test: Test) -> Iterator[Case]:
    """An image's noise depends on its name alone, so that every method meets the same."""
    steps, count = [parse_step(text) for text in test.degrade], test.column.averaged
    for path, captures in list_files(data, test.images).items():
        whole = as_sample(_read(path), test.channels)
        if captures and len(captures) < count:
            raise RebandError(f"{path}: the column '{test.column.title}' needs {count} captures of it")
        groups = [captures[first : first + count] for first in range(0, len(captures) - count + 1, count)]
        truth = _middle(whole, test)
        for source in [_captured(group, whole, test) for group in groups] or [truth]:
            rng = np.random.default_rng(zlib.crc32(path.stem.encode(errors="replace")))
            for step in steps:
                source = step.apply(source[None], rng)[0] if isinstance(step, Masking) else step(source, rng)
            if tuple(size * test.scale for size in source.shape[1:]) != truth.shape[1:]:
                raise RebandError(f"{path}: its input is not {test.scale} times smaller")
            yield Case(path.stem, np.ascontiguousarray(source, np.float32), truth)


def _captured(paths: list[Path], truth: np.ndarray, test: Test) -> np.ndarray:
    if len({_read(path).shape for path in paths}) > 1:
        raise RebandError(f"{paths[0]}: its repeats differ in size")
    mean = np.mean([as_sample(_read(path), test.channels) for path in paths], axis=0)
    if mean.shape != truth.shape:
        raise RebandError(f"{paths[0]}: an input must come enlarged to its truth's size")
    return resize(_middle(mean, test), 1, test.scale)


def _middle(image: np.ndarray, test: Test) -> np.ndarray:
    """Sides are multiples of the scale."""
    window = []
    for size in image.shape[1:]:
        kept = min(size, test.images.crop or size) // test.scale
        first = (size // test.scale - kept) // 2
        window.append(slice(first * test.scale, (first + kept) * test.scale))
    return image[:, window[0], window[1]]


@lru_cache(maxsize=80)
def _read(path: Path) -> np.ndarray:
    planes = [example for series in Reader(Store(), own_range=False)(path) for example in series]
    if len(planes) > 1:
        raise RebandError(f"{path}: a test image must be one grey or RGB plane")
    return planes[0].capture
