"""Between floats and the types that pixels are stored in."""

import numpy as np

from reband.errors import RebandError


def validate_pixel_type(dtype: np.dtype) -> None:
    if dtype.kind not in "uif":
        raise RebandError(f"cannot work on pixels of type {dtype}; convert them to integers or floats")


def get_full_scale(dtype: np.dtype) -> int:
    return 1 if dtype.kind == "f" else int(np.iinfo(dtype).max)


def cast_into(values: np.ndarray, target: np.ndarray) -> None:
    """Round and clip to the target's type; never wrap or overflow. May change `values`."""
    if values.dtype.kind == "f" and target.dtype.kind != "f":
        limits = np.iinfo(target.dtype)
        ceiling = limits.max if limits.bits < 64 else np.nextafter(float(limits.max), 0)
        values = np.rint(values.clip(limits.min, ceiling, out=values), out=values)
    elif values.dtype.kind == "f" and values.itemsize > target.itemsize:
        largest = np.finfo(target.dtype).max
        values = np.where(np.isinf(values), values, values.clip(-largest, largest))
    # Sample by sample, as NumPy would otherwise loop over the three interleaved ones innermost.
    for index, place in enumerate(target):
        place[...] = values[index % len(values)]
