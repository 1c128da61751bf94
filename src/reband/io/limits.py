"""What a file's header claims, checked before any pixel is decoded."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from reband.errors import RebandError
from reband.memory import format_bytes


class Header(NamedTuple):
    shape: tuple[int, ...]
    axes: str
    dtype: np.dtype

    @property
    def byte_count(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def plane_size(self) -> list[int]:
        """The width, then the height."""
        return [size for size, axis in zip(self.shape, self.axes, strict=True) if axis in "YX"][::-1]

    @property
    def plane_count(self) -> int:
        return math.prod(size for size, axis in zip(self.shape, self.axes, strict=True) if axis not in "YXS")


# Told the header of each image in a file before any is decoded; may raise or wait.
CheckLimits = Callable[[list[Header]], None]


def describe_headers(headers: list[Header]) -> str:
    size = "x".join(map(str, max((header.plane_size for header in headers), key=math.prod)))
    plane_count = sum(header.plane_count for header in headers)
    return f"{size} pixels" if plane_count == 1 else f"{plane_count:,} planes of {size} pixels"


def make_capacity_error(format_name: str, headers: list[Header], file_size: int) -> RebandError:
    claimed_size = format_bytes(sum(header.byte_count for header in headers))
    return RebandError(
        f"damaged {format_name} file (its header claims {describe_headers(headers)}, {claimed_size} decoded, "
        f"which is over the limit of what its {format_bytes(file_size)} can hold)"
    )
