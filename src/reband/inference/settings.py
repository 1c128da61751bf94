"""Everything that decides what a result looks like."""

import math
from dataclasses import dataclass
from numbers import Real

from reband.classical import TAKE_SIGMA
from reband.errors import RebandError
from reband.image.image import validate_axes

MAX_SCALE = 8
MAX_PIXELS = 1_000_000_000  # in one plane of a result
QUALITIES = ("fast", "balanced", "best")


@dataclass(frozen=True)
class Settings:
    scale: int = 1
    strength: float = 1.0
    model: str | None = None
    axes: str | None = None
    dtype: str | None = None
    quality: str = "balanced"
    sigma: float | None = None  # in the image's own units
    repair: bool = True
    sharpen: bool | None = None  # whether upscaling undoes blur; None leaves it to the file and the gate

    def __post_init__(self) -> None:
        if self.scale not in range(1, MAX_SCALE + 1):
            raise RebandError(f"scale must be a whole number from 1 to {MAX_SCALE}, got {self.scale!r}")
        if not (isinstance(self.strength, Real) and 0 <= self.strength <= 1):
            raise RebandError(f"strength must be from 0 to 1, got {self.strength!r}")
        if self.dtype not in (None, "float32"):
            raise RebandError(f"dtype must be float32, or left out to keep the image's own; got {self.dtype}")
        if self.quality not in QUALITIES:
            raise RebandError(f"quality must be fast, balanced or best, got {self.quality!r}")
        if self.sigma is not None and not (isinstance(self.sigma, Real) and 0 < self.sigma < math.inf):
            raise RebandError(f"sigma must be a number above 0, got {self.sigma!r}")
        if self.sigma is not None and self.model not in TAKE_SIGMA:
            raise RebandError(f"only these models can be told sigma: {', '.join(TAKE_SIGMA)}")
        if self.sharpen not in (None, True, False):
            raise RebandError(f"sharpen must be True, False or None, got {self.sharpen!r}")
        if self.sharpen and self.scale == 1 and not self.model:
            raise RebandError("sharpen needs a scale above 1: only the upscalers undo blur")
        if self.axes is not None:
            object.__setattr__(self, "axes", validate_axes(self.axes))
