"""Scoring results against their truths, or a model on clean images that are degraded first."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from reband.errors import RebandError, prefix_errors
from reband.evaluation.degrading import Degrader, resolve_peak
from reband.image.image import Image, select_full_images
from reband.inference.engine import restore_image
from reband.inference.settings import Settings
from reband.io.pairing import list_images, pair_with_truths
from reband.io.storage import read_file
from reband.metrics import Protocol
from reband.ops.casting import cast_into, get_full_scale, validate_pixel_type
from reband.ops.resample import resize

BICUBIC = "bicubic"


@dataclass(frozen=True)
class Score:
    name: str
    psnr: float
    ssim: float
    peak: float


def score_files(results: Path, truths: Path, protocol: Protocol, peak: float | None) -> Iterator[Score]:
    for truth, paths in pair_with_truths(results, truths, list_images(results), "result").items():
        for path in paths:
            with prefix_errors(truth):
                expected = _read_single_image(truth)
            with prefix_errors(path):
                yield score_image(_get_relative_name(path, results), _read_single_image(path), expected, protocol, peak)


def score_model(
    clean: Path, degrader: Degrader, settings: Settings, protocol: Protocol, peak: float | None
) -> Iterator[Score]:
    for path in list_images(clean):
        with prefix_errors(path):
            truth = degrader.cropped(_read_single_image(path))
            degraded, scale = degrader(truth, path), degrader.reduction
            if settings.model == BICUBIC:
                result = replace(truth, pixels=np.empty_like(truth.pixels))
                for plane in np.ndindex(truth.to_canonical_layout().shape[:-3]):
                    cast_into(
                        resize(degraded.to_canonical_layout()[plane].astype(float), scale),
                        result.to_canonical_layout()[plane],
                    )
            else:
                result = restore_image(degraded, replace(settings, scale=scale))
            yield score_image(_get_relative_name(path, clean), result, truth, protocol, peak)


def _read_single_image(path: Path) -> Image:
    images = select_full_images(read_file(path), None)
    if len(images) != 1:
        raise RebandError(f"scores need one image or stack a file, got {len(images)}")
    validate_pixel_type(images[0].pixels.dtype)
    return images[0]


def _get_relative_name(path: Path, root: Path) -> str:
    return path.name if path == root else str(path.relative_to(root))


def score_image(name: str, result: Image, truth: Image, protocol: Protocol, peak: float | None) -> Score:
    got, expected = (_remove_alpha(each) for each in (result, truth))
    if {got.shape[-3], expected.shape[-3]} == {1, 3} and got.shape[-2:] == expected.shape[-2:]:
        got, expected = np.broadcast_arrays(got, expected)  # grey that one of them stores as RGB
    if got.shape != expected.shape:
        raise RebandError(f"its shape is {result.pixels.shape}, and that of its truth {truth.pixels.shape}")
    if got.dtype.kind != "f" and get_full_scale(got.dtype) != get_full_scale(expected.dtype) and peak is None:
        raise RebandError(
            f"it is {got.dtype.name} and its truth {expected.dtype.name}; if their units agree, give --peak"
        )
    if got.dtype.kind == "f" != expected.dtype.kind and np.fmax.reduce(got, axis=None) <= 2 < expected.mean() / 4:
        raise RebandError(f"it runs from 0 to 1, and its truth is {expected.dtype.name}; store both in the same units")
    peak = resolve_peak(expected, peak)
    return Score(name, *protocol.scores(got, expected, peak), peak)


def _remove_alpha(image: Image) -> np.ndarray:
    return (
        image.to_canonical_layout()
        if image.alpha is None
        else np.delete(image.to_canonical_layout(), image.alpha, axis=-3)
    )
