"""What all degradations share: seeding, a chance of applying, and parameters drawn for each sample."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, Any, Self, TypeAlias

import numpy as np
from pydantic import Field, PlainSerializer, PlainValidator, ValidationError

from reband.errors import RebandError
from reband.ops.arrays import Array, apply_to_batch, apply_to_selected, as_array_like
from reband.schema import Schema, describe_validation_error

# A number, [low, high] for a uniform draw, or {"log": [low, high]} for a log-uniform one.
ParameterRange: TypeAlias = float | tuple[float, float] | dict[str, tuple[float, float]]


def validate_range(least: float, most: float) -> PlainValidator:
    """Validate a span, with one message for all its forms."""

    def check(span: Any) -> ParameterRange:
        logarithmic = isinstance(span, dict) and span.keys() == {"log"}
        ends = span["log"] if logarithmic else span
        single = not isinstance(ends, list | tuple)
        ends = (ends, ends) if single else tuple(ends)
        if len(ends) != 2 or not all(isinstance(end, int | float | np.number) for end in ends):
            raise ValueError("expected a number, [low, high] or { log = [low, high] }")
        low, high = float(ends[0]), float(ends[1])
        if not least <= low <= high <= most or (logarithmic and low <= 0):
            raise ValueError(f"expected rising values from {least:g} to {most:g} (above 0 with log)")
        return {"log": (low, high)} if logarithmic else low if single else (low, high)

    return PlainValidator(check)


AS_GIVEN = PlainSerializer(lambda span: span)
Amount = Annotated[ParameterRange, validate_range(0, 1000), AS_GIVEN]
Fraction = Annotated[ParameterRange, validate_range(0, 1), AS_GIVEN]
Signed = Annotated[ParameterRange, validate_range(-1000, 1000), AS_GIVEN]


def sample_parameter(span: ParameterRange, batch: Array, rng: np.random.Generator) -> np.ndarray:
    """One value a sample, shaped to broadcast over the batch."""
    shape = (batch.shape[0], 1, 1, 1)
    if isinstance(span, dict):
        return np.exp(rng.uniform(np.log(span["log"][0]), np.log(span["log"][1]), size=shape))
    return rng.uniform(*span, size=shape) if isinstance(span, tuple) else np.full(shape, span)


def sample_parameter_like(span: ParameterRange, batch: Array, rng: np.random.Generator) -> Array:
    return as_array_like(sample_parameter(span, batch, rng), batch)


class Degradation(Schema):
    """A random change to (N, C, H, W) or (C, H, W) floats that nominally lie in [0, 1]."""

    chance: float = Field(1, ge=0, le=1)

    if not TYPE_CHECKING:  # type checkers keep the signature that pydantic derives from the fields

        def __init__(self, /, **fields: Any) -> None:
            try:
                super().__init__(**fields)
            except ValidationError as error:
                raise RebandError(f"{type(self).__name__}: {describe_validation_error(error)}") from None

        __init__.__pydantic_base_init__ = True  # validating a recipe does not call it, and keeps its own messages

    def __call__(
        self, images: Array, seed: int | np.random.Generator | None = None, *, channel_axis: int | None = None
    ) -> Array:
        rng = np.random.default_rng(seed)

        def degraded(batch: Array) -> Array:
            selected = rng.random(batch.shape[0]) < self.chance
            return apply_to_selected(lambda samples: self.apply(samples, rng), batch, selected)

        return apply_to_batch(degraded, images, channel_axis)

    @property
    def reduction(self) -> int:
        """How many times smaller the result is."""
        return 1

    def drawn(self, rng: np.random.Generator) -> Self:
        """A copy whose parameters and chance are settled, so that only the noise itself stays random."""
        spans = {name: value for name, value in self if isinstance(value, tuple | dict)}
        settled = {name: sample_parameter(span, np.empty(1), rng).item() for name, span in spans.items()}
        return self.model_copy(update=settled | {"chance": int(rng.random() < self.chance)})

    @abstractmethod
    def apply(self, batch: Array, rng: np.random.Generator) -> Array: ...
