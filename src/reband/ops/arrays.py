"""What code that serves both NumPy arrays and torch tensors has in common."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from array_api_compat import array_namespace, device

from reband.errors import RebandError

Array: TypeAlias = Any  # a NumPy array or a torch tensor


def as_array_like(values: Any, reference: Array) -> Array:
    """Host values as an array of the reference's library, type and device."""
    return array_namespace(reference).asarray(values, dtype=reference.dtype, device=device(reference))


def to_device_of(values: Any, reference: Array) -> Array:
    """Host values as an array of the reference's library and device, keeping their own type."""
    return array_namespace(reference).asarray(values, device=device(reference))


def to_numpy(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.numpy(force=True)


def apply_separable(images: Array, vertical: np.ndarray, horizontal: np.ndarray) -> Array:
    """Apply one matrix down the columns and one along the rows of the last two axes."""
    return as_array_like(vertical, images) @ (images @ as_array_like(horizontal, images).mT)


def take_pixels(images: Array, rows: np.ndarray, columns: np.ndarray) -> Array:
    return images[..., to_device_of(rows, images), :][..., to_device_of(columns, images)]


def apply_to_batch(transform: Callable[[Array], Array], images: Array, channel_axis: int | None = None) -> Array:
    """Run a transform of (N, C, H, W) floats on that or on (C, H, W), in single precision at least.

    `channel_axis` says where C is instead.
    """
    xp, shape = array_namespace(images), tuple(images.shape)
    if images.ndim not in (3, 4):
        raise RebandError(f"expected (N, C, H, W) or (C, H, W), got shape {shape}")
    if channel_axis is None and shape[-1] <= 4 < shape[-3]:
        raise RebandError(f"shape {shape} seems to have its channels last; give channel_axis=-1, or -3 if it has not")
    if channel_axis is not None and channel_axis not in range(-images.ndim, images.ndim):
        raise RebandError(f"channel_axis={channel_axis!r} is not an axis of shape {shape}")
    if channel_axis is not None and channel_axis % images.ndim != images.ndim - 3:
        return xp.moveaxis(apply_to_batch(transform, xp.moveaxis(images, channel_axis, -3), -3), -3, channel_axis)
    if not xp.isdtype(images.dtype, "real floating"):
        raise RebandError(f"expected floating-point images, got {images.dtype}")
    batch = images if images.ndim == 4 else images[None]
    if xp.finfo(images.dtype).bits < 32:
        batch = xp.astype(batch, xp.float32)
    result = xp.astype(transform(batch), images.dtype, copy=False)
    return result if images.ndim == 4 else result[0]


def apply_to_selected(transform: Callable[[Array], Array], batch: Array, selected: np.ndarray) -> Array:
    """A new batch in which only the selected samples are transformed."""
    if selected.size and selected.all():
        return transform(batch)
    xp = array_namespace(batch)
    result = xp.empty_like(batch)
    result[...] = batch
    if selected.any():
        indices = to_device_of(np.flatnonzero(selected), batch)
        result[indices] = xp.astype(transform(batch[indices]), batch.dtype, copy=False)
    return result
