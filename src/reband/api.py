"""The public functions. Each raises `RebandError`, a `ValueError`, on bad input.

Their examples assume `import reband` and `import numpy as np`, and a working directory that they may write to.
"""

import os
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from reband.classical import CLASSICAL
from reband.errors import RebandError, prefix_errors, require_extra
from reband.image.adapters import convert_like, convert_to_image
from reband.image.image import Image, select_full_images
from reband.inference.engine import restore_image
from reband.inference.selection import resolve_scale
from reband.inference.settings import MAX_PIXELS, Settings
from reband.io.atomic import atomic_write
from reband.io.formats import get_format_by_suffix, validate_representable
from reband.io.storage import read_file, write_file
from reband.models import list_bundled_names
from reband.ops.casting import validate_pixel_type

if TYPE_CHECKING:  # restoring an array does not pay for their import
    from reband.evaluation.inspection import Analysis
    from reband.evaluation.scoring import Score

StrPath = str | os.PathLike[str]
ProgressCallback = Callable[[float], object]


def restore(
    array: Any,
    scale: int = 1,
    strength: float = 1.0,
    model: StrPath | None = None,
    axes: str | None = None,
    *,
    dtype: DTypeLike | None = None,
    quality: str = "balanced",
    sigma: float | None = None,
    repair: bool = True,
    sharpen: bool | None = None,
    channel_axis: int | None = None,
    progress: ProgressCallback | None = None,
) -> Any:
    """Denoise an image or a stack, and optionally upscale it.

    Parameters
    ----------
    array : NumPy array, torch tensor, xarray DataArray or Image
        Integers or floats in any range.
    scale : int
        The upscaling factor, from 1 to 8.
    strength : float
        From 0 (remove nothing) to 1.
    model : str or path, optional
        A name from `list_models`, or a model file. By default the gate chooses for each channel.
    axes : str, optional
        A letter for each dimension, such as "ZCYX". By default a last axis of 3 or 4 is RGB or RGBA, and leading
        axes count planes. A DataArray's dimension names are used where they include y and x.
    dtype : dtype, optional
        "float32" keeps fractions of a count. By default the input's.
    quality : {"fast", "balanced", "best"}
    sigma : float, optional
        The noise's standard deviation in the input's units, for a classical model.
    repair : bool
        Whether impulses and hot pixels are replaced before the model runs.
    sharpen : bool, optional
        Whether upscaling undoes blur. By default it does in a single image that looks like a blurred photograph.
    channel_axis : int, optional
        In place of `axes`. Three channels are RGB, four are RGBA if the last looks like alpha, and any others are
        independent.
    progress : callable, optional
        Called with the fraction that is done, up to 1. An exception that it raises cancels the call.

    Returns
    -------
    A new object of the input's kind, with the same axes.

    Examples
    --------
    >>> noisy = np.random.default_rng(0).normal(100, 10, (3, 40, 50))
    >>> result = reband.restore(noisy, scale=2, channel_axis=0)
    >>> result.shape, bool(result.std() < 5)
    ((3, 80, 100), True)
    """
    if isinstance(array, str | os.PathLike):
        raise RebandError(f"array must hold pixels, got the path {os.fspath(array)!r}; use restore_file")
    image = convert_to_image(array, axes, channel_axis)
    dtype_name = None if dtype is None or np.dtype(dtype) == image.pixels.dtype else np.dtype(dtype).name
    settings = Settings(scale, strength, _get_model_name(model), None, dtype_name, quality, sigma, repair, sharpen)
    result = restore_image(replace(image, axes_guessed=False), settings, _accumulate_progress(progress))
    converted = convert_like(result, array, resolve_scale(settings))
    return converted.to(array.dtype) if dtype is None and hasattr(converted, "bfloat16") else converted


def restore_file(
    source: StrPath,
    destination: StrPath | None = None,
    *,
    scale: int = 1,
    strength: float = 1.0,
    model: StrPath | None = None,
    axes: str | None = None,
    dtype: DTypeLike | None = None,
    quality: str = "balanced",
    sigma: float | None = None,
    repair: bool = True,
    sharpen: bool | None = None,
    residual: bool = False,
    overwrite: bool = False,
    max_pixels: int = MAX_PIXELS,
    progress: ProgressCallback | None = None,
) -> Path:
    """Restore one file with its metadata, to the same bytes as `reband restore`. What is not carried gives a warning.

    Parameters
    ----------
    source : str or path
        A PNG, JPEG, TIFF, WebP or AVIF file.
    destination : str or path, optional
        A file, whose suffix chooses the format, or a directory. By default NAME_restored beside the source.
    scale, strength, model, axes, dtype, quality, sigma, repair, sharpen, progress
        As for `restore`.
    residual : bool
        Whether to also write what was removed.
    overwrite : bool
        Whether to replace an earlier result, or the file that `destination` names.
    max_pixels : int
        The limit for one plane of the result.

    Returns
    -------
    The result's path. A result that is already up to date is not written again.

    Examples
    --------
    >>> reband.write_image("scan.png", np.random.default_rng(0).integers(90, 110, (40, 50), dtype=np.uint8))
    >>> reband.restore_file("scan.png", scale=2).name
    'scan_restored.png'
    """
    from reband.batch.jobs import plan_batch
    from reband.batch.task import FileTask

    if Path(source).is_dir():
        raise RebandError(f"source must be a file, got the directory {source}")
    dtype_name = None if dtype is None else np.dtype(dtype).name
    settings = Settings(scale, strength, _get_model_name(model), axes, dtype_name, quality, sigma, repair, sharpen)
    output = None if destination is None else Path(destination)
    (job,) = plan_batch([Path(source)], output, as_tiff=dtype is not None, residual=residual).jobs
    with prefix_errors(job.source):
        outcome = FileTask.prepare(settings, overwrite, max_pixels).run_job(job, _accumulate_progress(progress))
    if outcome.message:
        warnings.warn(outcome.message, stacklevel=2)
    return job.destination


def read_image(path: StrPath, index: int | None = None) -> Image:
    """Read an image or a stack at its stored type.

    Parameters
    ----------
    path : str or path
        A PNG, JPEG, TIFF, WebP or AVIF file.
    index : int, optional
        Which of a TIFF's series to read. It is needed if there are several; pyramid levels do not count.

    Returns
    -------
    An Image, with `pixels`, `axes` (such as "YXS" or "ZCYX") and `metadata`. `restore` and `write_image` take it.

    Examples
    --------
    >>> reband.write_image("stack.tif", np.zeros((5, 2, 8, 8), np.uint16), axes="ZCYX")
    >>> image = reband.read_image("stack.tif")
    >>> image.axes, image.pixels.shape
    ('ZCYX', (5, 2, 8, 8))
    """
    from reband.io.tiff_layout import detach_from_file

    with prefix_errors(os.fspath(path)):
        stored_images = read_file(Path(path))
        images = [image for image in stored_images if not image.is_reduced_copy] or stored_images
        if (index is None and len(images) > 1) or (index or 0) not in range(len(images)):
            raise RebandError(f"it holds {len(images)} series; index must be from 0 to {len(images) - 1}, got {index}")
    image = images[index or 0]
    metadata = replace(detach_from_file(image.metadata, len(images) == 1), shape=image.pixels.shape)
    return replace(image, metadata=metadata)


def write_image(path: StrPath, image: Any, *, axes: str | None = None, overwrite: bool = False) -> None:
    """Write an image atomically. What the format cannot hold of its metadata gives a warning.

    Parameters
    ----------
    path : str or path
        Its suffix chooses the format.
    image : Image or array
        An Image keeps its metadata, also where its pixels were replaced by an upscale or a downscale of them.
    axes : str, optional
        As for `restore`.
    overwrite : bool
        Whether to replace an existing file.

    Examples
    --------
    >>> reband.write_image("small.png", np.zeros((8, 8, 3), np.uint8))
    >>> reband.write_image("large.tif", reband.restore(reband.read_image("small.png"), scale=2))
    >>> reband.read_image("large.tif").pixels.shape
    (16, 16, 3)
    """
    if (format := get_format_by_suffix(Path(path))) is None:
        raise RebandError(f"path must end in the suffix of PNG, JPEG, TIFF, WebP or AVIF, got {os.fspath(path)!r}")
    image = _update_scale(image) if isinstance(image, Image) and not axes else convert_to_image(image, axes, None)
    validate_pixel_type(image.pixels.dtype)
    validate_representable(format, [image])
    with atomic_write(Path(path), overwrite=overwrite) as file:
        omitted = write_file(file, [image], format)
    if omitted:
        warnings.warn(f"{os.fspath(path)}: not carried: {', '.join(omitted)}", stacklevel=2)


def analyze_image(
    image: Any,
    *,
    scale: int = 1,
    quality: str = "balanced",
    sharpen: bool | None = None,
    axes: str | None = None,
    channel_axis: int | None = None,
) -> "Analysis":
    """Estimate an image's noise, and report what `restore` would do with it.

    Parameters
    ----------
    image : array, Image, str or path
    scale, quality, sharpen, axes, channel_axis
        As for `restore`.

    Returns
    -------
    An object with the keys of `reband inspect --json` as attributes: `noise`, `layers` and `summary`.

    Examples
    --------
    >>> analysis = reband.analyze_image(np.random.default_rng(0).normal(1000, 20, (200, 200)))
    >>> round(analysis.noise.sigma), analysis.layers[0].jpeg
    (20, False)
    """
    from reband.evaluation.inspection import Inspection, make_analysis, name_channel_groups

    settings = Settings(scale, quality=quality, sharpen=sharpen)
    groups = name_channel_groups(_load_images(image, axes, channel_axis))
    return make_analysis([Inspection.of(name, group, settings) for name, group in groups.items()])


def compute_metrics(
    result: Any,
    truth: Any,
    *,
    peak: float | None = None,
    luma: bool = False,
    border: int = 0,
    axes: str | None = None,
    channel_axis: int | None = None,
) -> "Score":
    """Compute PSNR and SSIM as `reband eval` does. Alpha does not count.

    Parameters
    ----------
    result, truth : array, Image, str or path
    peak : float, optional
        The data range. By default the greatest value of the truth's type, or 1 for floats.
    luma : bool
        Whether to score BT.601 luma alone, as super-resolution papers do.
    border : int
        The pixels to leave out on each side.
    axes, channel_axis
        As for `restore`.

    Returns
    -------
    An object with `psnr` (in dB, at most 100), `ssim` and `peak`.

    Examples
    --------
    >>> round(reband.compute_metrics(np.full((16, 16), 0.6), np.full((16, 16), 0.5)).psnr, 3)
    20.0
    """
    from reband.evaluation.scoring import score_image
    from reband.metrics import Protocol

    if border < 0:
        raise RebandError(f"border must not be negative, got {border}")
    images = [*_load_images(result, axes, channel_axis), *_load_images(truth, axes, channel_axis)]
    if len(images) != 2:
        raise RebandError(f"result and truth must each hold one series, got {len(images)} in all")
    return score_image("result", images[0], images[1], Protocol(luma, border), peak)


def train_model(
    data: StrPath | Iterable[Any],
    output: StrPath,
    *,
    truth: Iterable[Any] | None = None,
    scale: int | None = None,
    noisy: bool = False,
    like: StrPath | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    start: StrPath | None = None,
    axes: str | None = None,
    recipe: StrPath | None = None,
    seed: int | None = None,
    sfm_rate: float | None = None,
    device: str | None = None,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
    log: Callable[[str], object] | None = None,
) -> Path:
    """Train a model, as `reband train` does. The same call resumes an interrupted run. Needs the `train` extra.

    Parameters
    ----------
    data : str, path, array or list of arrays
        A directory as `reband train` takes it, or the images themselves: one image or stack, or a list of them.
    output : str or path
        The model file; ".onnx" is added if it is missing.
    truth : array or list of arrays, optional
        The ground truth for each array of `data`.
    scale : int, optional
        The factor to learn to upscale by.
    noisy : bool
        Whether `data` is noisy, and there are no clean images.
    like : str or path, optional
        A directory of noisy images, whose noise is put on the clean `data`.
    minutes, steps : optional
        The budget: one of the two. By default 5 minutes, or the recipe's.
    start : str or path, optional
        The model to start from, or "none". By default the bundled one that suits the data.
    axes : str, optional
        Of every image, as for `restore`.
    recipe : str or path, optional
        A bundled recipe's name, or a TOML file.
    seed, sfm_rate : optional
        In place of the recipe's seed, and of its fraction of masked samples.
    device : {"cuda", "mps", "cpu"}, optional
        By default the first that there is.
    overwrite : bool
        Whether to replace an existing model file.
    progress : callable, optional
        Called after each step with the fraction that is done.
    log : callable, optional
        Called with each line that the command would print.

    Returns
    -------
    The model's path, for the `model` parameter of `restore`.

    Examples
    --------
    >>> scene = np.hypot(*np.indices((128, 128))) % 32 / 32
    >>> captures = np.random.default_rng(0).normal(scene, 0.1, (4, 128, 128))
    >>> model = reband.train_model(captures, "my-scope", noisy=True, axes="TYX", steps=2)
    >>> model.name, reband.restore(captures[0], model=model).shape
    ('my-scope.onnx', (128, 128))
    """
    with require_extra("train"):
        from reband.training.data.layout import TrainingOptions
        from reband.training.workflow import RunOptions, make_reporter, run_training

    if scale is not None:
        Settings(scale)  # validates it
    options = TrainingOptions(scale, noisy, None if like is None else Path(like), axes, _get_model_name(start))
    run = RunOptions(None if recipe is None else os.fspath(recipe), minutes, steps, seed, sfm_rate, device, overwrite)
    log = log or (lambda line: None)
    report = make_reporter(progress or (lambda fraction: None), log)
    if isinstance(data, str | os.PathLike):
        if truth is not None:
            raise RebandError("truth goes with arrays; in a directory, put the pairs into input/ and truth/")
        return run_training(Path(data), Path(output), options, run, report, log)
    with tempfile.TemporaryDirectory(prefix="reband-") as directory:
        for name, arrays in ({"": data} if truth is None else {"input": data, "truth": truth}).items():
            for index, array in enumerate(
                [arrays] if hasattr(arrays, "shape") or isinstance(arrays, Image) else arrays
            ):
                write_image(Path(directory, name, f"image{index:06}.tif"), array, axes=axes)
        return run_training(Path(directory), Path(output), options, run, report, log)


def list_models() -> list[str]:
    """List the names that the `model` parameter takes: the bundled networks, then the classical methods.

    Examples
    --------
    >>> {"colour-x2", "bm3d"} <= set(reband.list_models())
    True
    """
    return [*list_bundled_names(), *CLASSICAL]


def _get_model_name(model: object) -> str | None:
    if model is None or isinstance(model, str | os.PathLike):
        return None if model is None else os.fspath(model)
    raise RebandError(
        f"model must be a name or the path of a model file, got a {type(model).__name__}; "
        "convert PyTorch weights with `reband import`"
    )


def _accumulate_progress(callback: ProgressCallback | None) -> Callable[[float], None]:
    """The engine reports increments, and callers get their running total."""
    total, lock = 0.0, threading.Lock()

    def add_increment(increment: float) -> None:
        nonlocal total
        with lock:
            total += increment
            if callback:
                callback(1.0 if total > 1 - 1e-9 else total)

    return add_increment


def _load_images(source: Any, axes: str | None, channel_axis: int | None) -> list[Image]:
    if not isinstance(source, str | os.PathLike):
        images = [convert_to_image(source, axes, channel_axis)]
    else:
        with prefix_errors(os.fspath(source)):
            images = select_full_images(read_file(Path(source)), axes)
            images = [convert_to_image(image, None, channel_axis) for image in images]
    for image in images:
        validate_pixel_type(image.pixels.dtype)
    return [replace(image, axes_guessed=False) for image in images]


def _update_scale(image: Image) -> Image:
    """From the shape that its metadata describes."""
    if (shape := image.metadata.shape) is None:
        return image
    factor = image.size("X") / shape[image.axes.index("X")] if image.pixels.ndim == len(shape) else 0
    expected = tuple(
        round(size * factor) if axis in "YX" else size for size, axis in zip(shape, image.axes, strict=True)
    )
    if image.pixels.shape != expected:
        raise RebandError(
            f"image.pixels has shape {image.pixels.shape}, and its metadata describes {shape}; write the array alone"
        )
    return replace(image, scale_factor=factor)
