"""Restoring one file: the unit of work of a batch, on this machine or on a cluster."""

import hashlib
import math
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np

from reband.batch.jobs import Job
from reband.classical import CLASSICAL
from reband.errors import EXPECTED_ERRORS, RebandError, describe_error
from reband.image.image import select_full_images
from reband.image.metadata import CONTENT_CREDENTIALS, Metadata
from reband.inference.engine import Progress, restore_image
from reband.inference.residual import compute_residual
from reband.inference.selection import resolve_scale
from reband.inference.settings import Settings
from reband.io.atomic import atomic_write
from reband.io.formats import TIFF, Format, detect_format, get_format_by_suffix, validate_representable
from reband.io.limits import Header, describe_headers
from reband.io.stamp import read_stamp, verify_stamp, write_stamp
from reband.io.storage import read_file, write_file
from reband.io.tiff_layout import TiffLayout
from reband.memory import check_memory
from reband.models import compute_digest, list_bundled_names, locate_model, locate_quantized_model
from reband.models.gate import GATES


@dataclass(frozen=True)
class Outcome:
    job: Job
    status: Literal["restored", "skipped", "failed"]
    message: str = ""  # the error, or what the result lacks


@dataclass(frozen=True)
class FileTask:
    settings: Settings
    fingerprint: str  # of the settings and the models' weights
    overwrite: bool
    max_pixels: int

    @classmethod
    def prepare(cls, settings: Settings, overwrite: bool, max_pixels: int) -> "FileTask":
        scale = resolve_scale(settings)  # also refuses a bad model once, rather than for every file
        paths, facts = [locate_model(name) for name in list_bundled_names()], replace(settings, scale=scale)
        if settings.model and settings.model not in CLASSICAL:
            paths.append(locate_model(settings.model).absolute())
            settings, facts = replace(settings, model=str(paths[-1])), replace(facts, model=None)
        if settings.quality == "fast":
            paths = [locate_quantized_model(path) for path in paths]
        elif settings.quality == "best":  # it may run a model and its twin
            paths += [twin for path in paths if (twin := locate_quantized_model(path)) != path]
        weights = [compute_digest(path) for path in (*paths, *sorted(GATES.glob("*.onnx")))]
        fingerprint = repr((version("reband"), replace(facts, strength=float(settings.strength)), weights))
        return cls(settings, fingerprint, overwrite, max_pixels)

    def __call__(
        self,
        job: Job,
        progress: Progress = lambda share: None,
        reserve: Callable[[int], None] = lambda size: None,
    ) -> Outcome:
        """`reserve` is told how many bytes of pixels the job needs, and may wait until they are free."""
        try:
            return self.run_job(job, progress, reserve)
        except EXPECTED_ERRORS as error:
            return Outcome(job, "failed", f"{job.source}: {describe_error(error).removeprefix(f'{job.source}: ')}")
        except Exception as error:  # whatever one odd file provokes must not end the batch
            return Outcome(job, "failed", f"{job.source}: unexpected {type(error).__name__}: {error}")

    def run_job(self, job: Job, progress: Progress, reserve: Callable[[int], None] = lambda size: None) -> Outcome:
        """Raises where calling the task would report a failure."""
        source_format = detect_format(job.source)
        digest = hashlib.sha256(f"{self.fingerprint}{compute_digest(job.source)}".encode()).hexdigest()
        outputs = {job.destination: job.is_destination_named, job.residual: False}
        pending = [path for path, is_named in outputs.items() if path and not self._is_done(path, digest, is_named)]
        if not pending:
            return Outcome(job, "skipped")
        format = get_format_by_suffix(job.destination) or source_format
        images = read_file(job.source, lambda headers: self._check_limits(headers, job, reserve))
        full_images = select_full_images(images, self.settings.axes)
        if format is not TIFF:  # it has no place for a thumbnail or a pyramid, and no layout to keep
            images = full_images
        validate_representable(format, images, resolve_scale(self.settings), self.settings.dtype)
        omitted: list[str] = []
        with ExitStack() as stack:
            files = {
                path: stack.enter_context(
                    atomic_write(path, overwrite=os.path.lexists(path) and self.overwrite, source=job.source)
                )
                for path in pending
            }
            results = [
                restore_image(image, self.settings, lambda share: progress(share / len(images))) for image in images
            ]
            if job.residual in files:
                residuals = [compute_residual(*pair, self.settings.axes) for pair in zip(images, results, strict=True)]
                with _stamp_when_written(files[job.residual], TIFF, digest):
                    write_file(files[job.residual], residuals, TIFF)
            if file := files.get(job.destination):
                same_codec = format is source_format and images[0].metadata.lossy
                with _stamp_when_written(file, format, digest):
                    if same_codec and np.array_equal(images[0].pixels, results[0].pixels):
                        with job.source.open("rb") as original:  # encoding again would change the pixels
                            shutil.copyfileobj(original, file)
                        omitted = [name for name in images[0].metadata.omitted if name == CONTENT_CREDENTIALS]
                    else:
                        omitted = write_file(
                            file, results, format, job.rename_sibling if job.has_all_siblings else None
                        )
        return Outcome(job, "restored", _describe_losses(job, images[0].metadata, omitted))

    def _is_done(self, path: Path, digest: str, is_named: bool) -> bool:
        """Raises unless `path` is done, absent, or may be replaced."""
        if not os.path.lexists(path) or path.is_dir():
            return False
        stamp = read_stamp(path)
        state = verify_stamp(path, stamp) if stamp else None
        if stamp and stamp.digest == digest and state == "intact":
            return True
        if state in (None, "edited") and not (is_named and self.overwrite):
            cause = "was edited or truncated since reband wrote it" if state else "is not a result of reband"
            advice = "pass --overwrite to replace it" if is_named else "move it, or replace it with -o FILE --overwrite"
            raise RebandError(f"{path} exists, and {cause}; {advice}")
        if not self.overwrite:
            cause = "but is damaged" if state == "damaged" else "made from other settings or input"
            raise RebandError(f"{path} exists, {cause}; pass --overwrite to replace it")
        return False

    def _check_limits(self, headers: list[Header], job: Job, reserve: Callable[[int], None]) -> None:
        scale, byte_count = resolve_scale(self.settings), 0
        for header in headers:
            if math.prod(header.plane_size) * scale**2 > self.max_pixels:
                size = "x".join(str(size * scale) for size in header.plane_size)
                raise RebandError(
                    f"a result of {size} is over the limit of {self.max_pixels:,} pixels; see --max-pixels"
                )
            result_size = np.dtype(self.settings.dtype or header.dtype).itemsize * scale**2
            byte_count += header.byte_count + math.prod(header.shape) * (result_size + (4 if job.residual else 0))
        reserve(byte_count)
        check_memory(byte_count, f"restoring {describe_headers(headers)}")


@contextmanager
def _stamp_when_written(file: BinaryIO, format: Format, digest: str) -> Iterator[None]:
    try:
        yield
        write_stamp(file, format, digest)
    except OSError as error:  # NumPy reports a short write without its cause
        raise RebandError(f"cannot write the result: {error.strerror or 'the disk may be full'}") from None


def _describe_losses(job: Job, metadata: Metadata, omitted: list[str]) -> str:
    description = layout.ome if (layout := metadata.get_container(TiffLayout)) else None
    parts = [metadata.warning, description.describe_missing_planes(job.has_all_siblings) if description else ""]
    parts.append(f"not carried into the result: {', '.join(omitted)}" if omitted else "")
    return f"{job.source}: {'; '.join(filter(None, parts))}" if any(parts) else ""
