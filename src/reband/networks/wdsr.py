"""WDSR-A (Yu et al., 2018)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reband.networks.base import Network
from reband.networks.layers import Residual, conv


class WeightNormalisedConv(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int = 3, gain: float = 1) -> None:
        super().__init__()
        self.direction = conv(inputs, outputs, size).weight
        self.gain, self.bias = nn.Parameter(torch.full((outputs,), float(gain))), nn.Parameter(torch.zeros(outputs))
        self.padding = size // 2

    def forward(self, features: Tensor) -> Tensor:
        factors = self.gain / self.direction.square().sum(dim=(1, 2, 3)).sqrt()
        return functional.conv2d(features, self.direction * factors.reshape(-1, 1, 1, 1), self.bias, 1, self.padding)


class WDSR(Network):
    """A body of `blocks` blocks that widen fourfold, plus a linear skip. A second input replaces the skip's."""

    value_range = (-0.5, 0.5)

    def __init__(self, channels: int = 3, scale: int = 2, width: int = 32, blocks: int = 16) -> None:
        super().__init__(channels, scale, margin=2 + 2 * blocks)

        def block() -> nn.Module:
            widen = WeightNormalisedConv(width, 4 * width, gain=2)
            return Residual(widen, nn.ReLU(), WeightNormalisedConv(4 * width, width, gain=blocks**-0.5))

        outputs = channels * scale**2
        self.body = nn.Sequential(
            WeightNormalisedConv(channels, width),
            *(block() for _ in range(blocks)),
            WeightNormalisedConv(width, outputs),
        )
        self.skip = WeightNormalisedConv(channels, outputs, 5)

    def compute(self, images: Tensor, skipped: Tensor | None = None) -> Tensor:
        return functional.pixel_shuffle(
            self.body(images) + self.skip(images if skipped is None else skipped), self.scale
        )
