"""The median and Wiener filters, as networks without weights."""

import torch
from torch import Tensor
from torch.nn import functional

from reband.networks.base import Network


class Filter(Network):
    def __init__(self, channels: int = 3, size: int = 5) -> None:
        if size % 2 == 0:
            raise ValueError("size must be odd")
        super().__init__(channels, 1, margin=size // 2)
        self.size = self.smallest_side = size
        self.hidden_width = channels * size**2


class Median(Filter):
    """Each channel's median over `size` x `size` pixels, with reflected borders."""

    def compute(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        padded = functional.pad(images, [self.margin] * 4, mode="reflect")
        shifted = [padded[..., y : y + height, x : x + width] for y in range(self.size) for x in range(self.size)]
        return torch.stack(shifted, dim=-1).topk(self.size**2 // 2 + 1).values[..., -1]


class Wiener(Filter):
    """Shrinks towards the local mean where the local variance is near the image's average.

    `pool_channels` shares the statistics among the channels, as the paper's code does; smooth areas turn grey.
    With `unit_noise` the noise's variance is known to be 1, and borders are reflected.
    """

    value_range = (-0.5, 0.5)

    def __init__(self, channels: int = 3, size: int = 5, pool_channels: bool = False, unit_noise: bool = False) -> None:
        super().__init__(channels, size)
        self.pool_channels, self.unit_noise, self.exact_tiling = pool_channels, unit_noise, unit_noise

    def compute(self, images: Tensor) -> Tensor:
        def local(values: Tensor) -> Tensor:
            values = values.mean(dim=1, keepdim=True) if self.pool_channels else values
            if self.unit_noise:
                return functional.avg_pool2d(functional.pad(values, [self.margin] * 4, mode="reflect"), self.size, 1)
            return functional.avg_pool2d(values, self.size, 1, self.margin)

        mean = local(images)
        variance = (local(images.square()) - mean.square()).clamp(min=1e-12)
        noise = 1 if self.unit_noise else variance.mean(dim=(2, 3), keepdim=True)
        return mean + (1 - noise / variance).clamp(min=0) * (images - mean)
