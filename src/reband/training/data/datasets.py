"""Folders of images, pairs or repeated captures, checked and split by scene into training and validation."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from reband.errors import RebandError
from reband.io.pairing import bare, field_of, list_captures, list_images, pair_with_truths
from reband.training.config import Dataset
from reband.training.data.comparison import exposure_of, relation
from reband.training.data.examples import Example, Split, resized
from reband.training.data.reading import Reader, Series, Store, is_constant
from reband.training.data.synthetic import GENERATORS

HOLD_OUT_EVERY = 20
SYNTHETIC_IMAGES = 300
MOST_REPEATS = 16  # in one example, as a specimen drifts and bleaches
OPEN_RUNS = 4  # that a capture is compared with, as channels may take turns

Scene = list[Example]  # what is held out together


def load_dataset(root: Path, dataset: Dataset, normalise: bool, store: Store | None = None) -> Split:
    reader = Reader(store or Store(), dataset.axes, normalise and dataset.own_range, excluded=dataset.exclude)
    first_directory, *others = (root / name for name in dataset.directories or [""])
    if dataset.synthetic:
        scenes = _synthesise(dataset.synthetic)
    elif dataset.layout == "repeats":
        scenes = only_repeats(read_captures(first_directory, reader))
        if not scenes:
            raise RebandError(f"{first_directory}: no field has two different captures")
    elif dataset.layout == "pairs":
        scenes = read_pairs(first_directory, reader)
    else:
        scenes = read_images(
            [path for directory in (first_directory, *others) for path in list_images(directory)], reader
        )
    if not (scenes := [scene for scene in scenes if scene]):
        raise RebandError(f"{first_directory}: every image is excluded")
    split = hold_out(scenes, dataset.layout)
    copies = [_rescaled(example, factor, reader.store) for example in split.training for factor in dataset.rescale]
    return replace(split, training=copies)


def hold_out(scenes: list[Scene], layout: str, strips: bool = False) -> Split:
    """Whole scenes; or, with `strips` or where none can be spared, the same strip of all that shows a scene."""
    sizes = np.array([sum(example.capture[..., 0].size for example in scene) for scene in scenes])
    # Of two scenes, one is spared only where the images are too small for strips.
    most = 1 if len(scenes) == 2 and min(max(each.capture.shape) for each in _planes(scenes)) < 256 else 0.34
    for held in (range(0, len(scenes), HOLD_OUT_EVERY), [int(sizes.argmin())]):
        if not strips and 0.01 < sizes[held].sum() / sizes.sum() < most:
            kept = [example for index, scene in enumerate(scenes) if index not in held for example in scene]
            return Split(kept, [example for index in held for example in scenes[index]], layout)
    training, validation = [], []
    for example in _planes(scenes):
        axis = int(np.argmax(example.capture.shape[:2]))
        length = example.capture.shape[axis]
        border = min(length // 2, max(64, length // 8))
        validation.append(example.part(axis, 0, border))
        training.append(example.part(axis, border, length))
    return Split(training, validation, layout)


def read_images(paths: list[Path], read: Reader) -> list[Scene]:
    return [[each for each in _planes(read(path)) if not is_constant(each)] for path in paths]


def read_pairs(directory: Path, read: Reader) -> list[Scene]:
    captures = pair_with_truths(directory / "input", directory / "truth", list_captures(directory / "input"), "input")
    return [_paired(paths, _planes(read(truth)), read) for truth, paths in captures.items()]


def _paired(paths: list[Path], truths: list[Example], read: Reader) -> Scene:
    scene = []
    for path in paths:
        captures = _planes(read.of_captures()(path))
        if captures and truths and len(captures) != len(truths):
            raise RebandError(f"{path}: it has {len(captures)} plane(s) and its truth {len(truths)}")
        for capture, truth in zip(captures, truths, strict=False):
            if not is_constant(capture):
                exposure = exposure_of(path, capture.capture, truth.capture)
                scene.append(replace(capture, truth=truth.capture, exposure=exposure))
    return scene


def read_captures(directory: Path, read: Reader) -> list[Scene]:
    """Noisy images, with those that repeat one another joined. Names and axes suggest repeats; pixels confirm them."""
    # The same channel and slice of a field's files form one series.
    suggested: dict[tuple[Path, int], Series] = {}
    for path in sorted(list_captures(directory), key=lambda path: (path.parent, len(path.name), path.name)):
        field = field_of(bare(path))
        field = field if directory in (path, path.parent) or field != bare(path) else path.parent
        for number, series in enumerate(read.of_captures()(path)):
            suggested.setdefault((field, number), []).extend(each for each in series if not is_constant(each))
    # What is still alone may have a namesake in another sub-directory.
    runs, namesakes = [], dict[tuple[str, int], Series]()
    for (_, number), series in suggested.items():
        for run in _runs(series):
            if len(run) > 1 or run[0].path.parent == directory or directory.is_file():
                runs.append(run)
            else:
                namesakes.setdefault((run[0].path.name, number), []).extend(run)
    scenes: dict[Path, Scene] = {}
    firsts: dict[Path, Path] = {}
    for run in runs + [run for series in namesakes.values() for run in _runs(series)]:
        first = next((firsts[each.path] for each in run if each.path in firsts), run[0].path)
        firsts |= dict.fromkeys((each.path for each in run), first)
        captures = tuple(each.capture for each in run)
        example = replace(run[0], truth=captures[1], repeats=captures) if len(run) > 1 else run[0]
        scenes.setdefault(first, []).append(example)
    return list(scenes.values())


def only_repeats(scenes: list[Scene]) -> list[Scene]:
    return [kept for scene in scenes if (kept := [example for example in scene if example.repeats])]


def _runs(series: Series) -> list[Series]:
    runs: list[Series] = []
    for example in series:
        for run in runs[: -OPEN_RUNS - 1 : -1]:
            found = relation(run[0], example)
            if found == "duplicate" or any(np.array_equal(example.capture, each.capture) for each in run[1:]):
                break  # as a target, it would teach the network to keep the noise
            if found == "repeat" and len(run) < MOST_REPEATS:
                run.append(example)
                break
        else:
            runs.append([example])
    return runs


def _planes(series: list[Series]) -> list[Example]:
    return [example for each in series for example in each]


def _rescaled(example: Example, factor: float, store: Store) -> Example:
    if factor == 1:
        return example
    image = store.keep(resized(example.capture, factor))
    return replace(example, capture=image, truth=image)


def _synthesise(name: str) -> list[Scene]:
    rng = np.random.default_rng(0)
    images = ((GENERATORS[name](rng) * 65535).round().astype(np.uint16) for _ in range(SYNTHETIC_IMAGES))
    return [[Example(Path(name), image, image)] for image in images]
