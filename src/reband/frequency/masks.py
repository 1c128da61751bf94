"""Which DCT coefficients SFM keeps."""

import math
from collections.abc import Callable
from typing import Literal, Self

import numpy as np
from array_api_compat import array_namespace, device
from pydantic import Field, model_validator

from reband.ops.arrays import Array, apply_to_selected, as_array_like
from reband.ops.dct import Dct
from reband.schema import Schema

Mode = Literal["central", "targeted", "low-band", "iid", "low-cut", "high-cut"]

CHUNK_VALUES = 1 << 17  # larger temporaries go back to the system when freed, and fault in again
DEFAULT_CENTRES = {"targeted": 0.85, "low-band": 0.15, "low-cut": 0.5, "high-cut": 0.5}
DEFAULT_WIDTHS = {"targeted": 0.15, "low-band": 0.15}


class Masking(Schema):
    """SFM's settings. `centre` and `width` are shares of the largest radius."""

    mode: Mode = "central"
    rate: float = Field(0.5, ge=0, le=1)
    centre: float | None = Field(None, ge=0, le=1)
    width: float | None = Field(None, ge=0)

    @model_validator(mode="after")
    def _refuse_ignored_settings(self) -> Self:
        for name, modes in (("centre", DEFAULT_CENTRES), ("width", DEFAULT_WIDTHS)):
            if getattr(self, name) is not None and self.mode not in modes:
                raise ValueError(f"mode '{self.mode}' has no {name}")
        return self

    def apply(self, batch: Array, rng: np.random.Generator) -> Array:
        selected = rng.random(batch.shape[0]) < self.rate
        return apply_to_selected(lambda samples: self._masked(samples, rng), batch, selected)

    def _masked(self, samples: Array, rng: np.random.Generator) -> Array:
        kept = self._draw_masks(samples, rng)
        result = array_namespace(samples).empty_like(samples)
        on_cpu = str(device(samples)) == "cpu"
        step = -(-CHUNK_VALUES // max(1, math.prod(samples.shape[1:]))) if on_cpu else len(samples)
        transform = Dct(samples)
        for start in range(0, len(samples), step):
            part = slice(start, start + step)
            coefficients = transform.forward(samples[part])
            coefficients *= kept(part)
            result[part] = transform.inverse(coefficients)
        return result

    def _draw_masks(self, samples: Array, rng: np.random.Generator) -> Callable[[slice], Array]:
        """Gives some samples' masks: one each, shared by its channels, with ones for what is kept."""
        count, _, height, width = samples.shape
        if self.mode == "iid":
            masks = as_array_like(rng.random((count, 1, height, width), dtype=np.float32) < 0.5, samples)
            return lambda part: masks[part]
        # Squared radii are whole numbers, so that strict and inclusive bounds are exact.
        squared = as_array_like(np.arange(height)[:, None] ** 2 + np.arange(width) ** 2, samples)
        first, last = self._zeroed(count, height**2 + width**2, rng).reshape(2, count, 1, 1, 1)
        middle, reach = as_array_like((first + last) / 2, samples), as_array_like((last - first) / 2, samples)
        return lambda part: (abs(squared - middle[part]) - reach[part]).clip(0, 1)

    def _zeroed(self, count: int, largest: int, rng: np.random.Generator) -> np.ndarray:
        """The first and last squared radius to zero, for each sample."""
        centre = DEFAULT_CENTRES.get(self.mode, 0) if self.centre is None else self.centre
        if self.mode == "low-cut":
            return np.repeat([0, np.floor(centre**2 * largest)], count)
        if self.mode == "high-cut":
            return np.repeat([np.ceil(centre**2 * largest), largest], count)
        if self.mode == "central":
            radii = np.sort(rng.random((2, count)), axis=0)
        else:
            width = DEFAULT_WIDTHS[self.mode] if self.width is None else self.width
            radii = centre + np.abs(rng.normal(0, width, (2, count))) * [[-1], [1]]
        inner, outer = (radii * np.abs(radii)).clip(-1, 1) * largest
        return np.array([np.floor(inner) + 1, np.ceil(outer) - 1])
