"""Degradations, as typed on a command line, applied to images."""

import re
import tomllib
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import TypeAdapter, ValidationError

from reband.degrade import Degradation, Step
from reband.errors import RebandError
from reband.frequency import Masking
from reband.image.channels import split_channels
from reband.image.image import Image
from reband.ops.casting import cast_into, get_full_scale
from reband.schema import describe_validation_error

MAX_PLANE_PIXELS = 50_000_000  # pixels; blurs and resizes are matrix products, which outgrow larger ones


@dataclass(frozen=True)
class Degrader:
    steps: tuple[Degradation | Masking, ...]
    texts: tuple[str, ...]
    seed: int
    peak: float | None  # what 1 stands for; else the type's greatest value

    @classmethod
    def parse(cls, texts: list[str], seed: int, peak: float | None = None) -> Self:
        """Each text is a kind and its settings, as in "gaussian-noise sigma=25/255"."""
        return cls(tuple(map(parse_step, texts)), tuple(texts), seed, peak)

    @property
    def reduction(self) -> int:
        return int(np.prod([step.reduction for step in self.steps if isinstance(step, Degradation)]))

    def __str__(self) -> str:
        return f"{'; '.join(self.texts)}; seed {self.seed}; integers clipped and rounded"

    def cropped(self, image: Image) -> Image:
        """To a multiple of the reduction, so that upscaling gives the size back."""
        if min(image.size("Y"), image.size("X")) < self.reduction:
            raise RebandError(f"too small to be reduced {self.reduction} times")
        sizes = zip(image.axes, image.pixels.shape, strict=True)
        kept = tuple(slice(size - size % self.reduction if axis in "YX" else None) for axis, size in sizes)
        return replace(image, pixels=image.pixels[kept])

    def __call__(self, image: Image, name: Path, dtype: str | None = None) -> Image:
        """The noise depends on the seed and the file's name, so a file gets the same in any batch."""
        if image.size("Y") * image.size("X") > MAX_PLANE_PIXELS:
            raise RebandError(f"degrading takes planes of up to {MAX_PLANE_PIXELS:,} pixels")
        rng = np.random.default_rng([self.seed, zlib.crc32(name.stem.encode(errors="replace"))])
        if not np.isfinite(image.pixels).all():
            raise RebandError("has NaN or infinite pixels")
        image, unit = self.cropped(image), resolve_peak(image.pixels, self.peak)
        sizes = zip(image.axes, image.pixels.shape, strict=True)
        shape = [size // self.reduction if axis in "YX" else size for axis, size in sizes]
        result = replace(image, pixels=np.empty(shape, dtype or image.pixels.dtype))
        for group in split_channels(image, result):
            steps = [step for step in self.steps if group.role == "image" or getattr(step, "reduction", 1) > 1]
            for plane in group.planes():
                batch = group.source[plane][None].astype(np.float32) / unit
                for step in steps:
                    batch = step.apply(batch, rng) if isinstance(step, Masking) else step(batch, rng)
                cast_into(batch[0].astype(float) * unit, group.target[plane])
        return result


def resolve_peak(pixels: np.ndarray, given: float | None) -> float:
    if given is not None and not 0 < given < np.inf:
        raise RebandError("peak must be above 0")
    if given is None and pixels.dtype.kind == "f" and not -1 <= np.nanmin(pixels) <= np.nanmax(pixels) <= 2:
        raise RebandError("floats far beyond 0 to 1 need their range as --peak")
    return given or get_full_scale(pixels.dtype)


def parse_step(text: str) -> Degradation | Masking:
    kind, *parts = re.split(r"[\s,]+(\w+)\s*=\s*", text.strip())
    try:
        fields = {key: _parse_value(value) for key, value in zip(parts[::2], parts[1::2], strict=True)}
        if kind == "sfm":
            return Masking.model_validate({"rate": 1} | fields)
        step: Degradation = TypeAdapter(Step).validate_python({"kind": kind} | fields)
    except ValidationError as error:
        raise RebandError(f"'{text}': {describe_validation_error(error)}") from None
    return step


def _parse_value(text: str) -> object:
    text = re.sub(r"(?<!\d)\.(?=\d)", "0.", text)
    text = re.sub(r"(\d+(?:\.\d+)?)/([1-9]\d*)", lambda parts: repr(float(parts[1]) / int(parts[2])), text)
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
