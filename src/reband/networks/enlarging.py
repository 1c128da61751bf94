"""Swift's two ways of upscaling. Each is exported in an equal form that suits ONNX Runtime.

The runtime convolves in a blocked layout of its own, and every step that must leave it costs two passes over memory.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from reband.ops.taps import linear_taps, tap_matrix


def doubled(layer: nn.Module, features: Tensor) -> Tensor:
    """A 1x1 convolution and a pixel shuffle."""
    if not torch.compiler.is_exporting():
        return functional.pixel_shuffle(layer(features), 2)
    count, _, height, width = features.shape
    weight, bias = layer.parameters()
    channels = len(bias) // 4
    # With a pixel's channels together, one matrix gives the result's even rows, already shuffled, and one the odd.
    matrices = torch.column_stack([weight.flatten(1), bias]).unflatten(0, (channels, 2, 2)).permute(1, 3, 2, 0)
    rows = functional.pad(features.permute(0, 2, 3, 1), (0, 1), value=1.0)[:, :, None]
    fine = (rows @ matrices.flatten(2)).reshape(count, 2 * height, 2 * width, channels).permute(0, 3, 1, 2)
    # Only a convolution brings a tensor back into the blocked layout, so here is one that changes nothing.
    return functional.conv2d(fine, torch.ones(channels, 1, 1, 1), groups=channels)


def added_to_bilinear(images: Tensor, detail: Tensor, scale: int) -> Tensor:
    """`detail` holds the result's pixels as channels, before their shuffle."""
    if not torch.compiler.is_exporting():
        smooth = functional.interpolate(images, scale_factor=scale, mode="bilinear")
        return smooth + functional.pixel_shuffle(detail, scale)
    taps = tap_matrix(*linear_taps(3 * scale, 1 / scale), 3)[scale:-scale]  # for the middle one of three pixels
    kernels = np.einsum("cd,iy,jx->cijdyx", np.eye(images.shape[1]), taps, taps).reshape(-1, images.shape[1], 3, 3)
    smooth = functional.conv2d(functional.pad(images, (1, 1, 1, 1), "replicate"), images.new_tensor(kernels))
    return functional.pixel_shuffle(smooth + detail, scale)
