"""Between a caller's array (NumPy, torch or xarray) and an Image. Neither torch nor xarray is imported for it."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from reband.errors import RebandError
from reband.image.image import Image

AXIS_BY_DIMENSION = {
    "y": "Y",
    "row": "Y",
    "lat": "Y",
    "latitude": "Y",
    "x": "X",
    "col": "X",
    "lon": "X",
    "longitude": "X",
}
AXIS_BY_DIMENSION |= {"t": "T", "time": "T", "frame": "T", "z": "Z", "depth": "Z", "plane": "Z"}
AXIS_BY_DIMENSION |= {"c": "C", "channel": "C", "band": "C", "s": "S", "sample": "S", "rgb": "S", "rgba": "S"}


def convert_to_image(array: Any, axes: str | None, channel_axis: int | None) -> Image:
    if axes and channel_axis is not None:
        raise RebandError(f"give axes or channel_axis, not both; got axes={axes!r} and channel_axis={channel_axis!r}")
    if isinstance(array, Image):
        return array.resolve_axes(axes if channel_axis is None else _make_axes(array.pixels.shape, channel_axis))
    pixels = _convert_to_numpy(array)
    if channel_axis is not None:
        axes = _make_axes(pixels.shape, channel_axis)
        image = Image(pixels, axes).with_axes(axes)
        return image if image.has_plausible_alpha() else image.with_axes(axes.replace("S", "C"))
    if not axes and _is_instance(array, "xarray", "DataArray"):
        named_axes = "".join(AXIS_BY_DIMENSION.get(str(name).lower(), "Q") for name in array.dims)
        axes = named_axes if {"Y", "X"} <= {*named_axes} else None
    image = Image.from_array(pixels, axes)
    if not axes and image.axes.endswith("QYX") and pixels.shape[-3] == 3:
        leading_axes = image.axes[:-3]
        raise RebandError(
            f"shape {pixels.shape} may be channels-first RGB or three planes; "
            f"give channel_axis={len(leading_axes)} for RGB, or axes such as '{leading_axes}ZYX' or '{leading_axes}CYX'"
        )
    return image


def convert_like(result: Image, original: Any, scale: int) -> Any:
    """`result`, which is `scale` times as large, as the kind of object that `original` is."""
    if isinstance(original, Image):
        return replace(original, pixels=result.pixels, scale_factor=result.scale_factor)
    if _is_instance(original, "xarray", "DataArray"):
        return _convert_to_data_array(result, original, scale)
    if _is_instance(original, "torch", "Tensor"):
        return sys.modules["torch"].from_numpy(result.pixels).to(original.device)
    return result.pixels


def _is_instance(value: object, module_name: str, class_name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module_name), class_name, ()))


def _convert_to_numpy(array: Any) -> np.ndarray:
    if _is_instance(array, "torch", "Tensor"):  # NumPy has no bfloat16
        return np.asarray((array.float() if array.dtype == sys.modules["torch"].bfloat16 else array).numpy(force=True))
    return np.asarray(array)


def _make_axes(shape: tuple[int, ...], channel_axis: int) -> str:
    if len(shape) < 3 or channel_axis not in range(-len(shape), len(shape)):
        raise RebandError(f"channel_axis={channel_axis!r} is not an axis of shape {shape} besides its rows and columns")
    letters = [*"Q" * (len(shape) - 3), "Y", "X"]
    letters.insert(channel_axis % len(shape), "S" if shape[channel_axis] in (3, 4) else "C")
    return "".join(letters)


def _convert_to_data_array(result: Image, original: Any, scale: int) -> Any:
    """Numeric coordinates along one upscaled dimension follow its pixel centres. Others along it are dropped."""
    upscaled_dimensions = {original.dims[result.axes.index(axis)] for axis in "YX"} if scale > 1 else set()
    coordinates = {}
    for name, coordinate in original.coords.items():
        if not upscaled_dimensions & {*coordinate.dims}:
            coordinates[name] = coordinate.variable
        elif coordinate.ndim == 1 and coordinate.size > 1 and coordinate.dtype.kind in "uif":
            extended = np.pad(coordinate.values.astype(float), 1, mode="reflect", reflect_type="odd")
            positions = (np.arange(coordinate.size * scale) + 0.5) / scale + 0.5
            coordinates[name] = coordinate.dims, np.interp(positions, range(len(extended)), extended), coordinate.attrs
    return type(original)(result.pixels, coordinates, original.dims, original.name, original.attrs)
