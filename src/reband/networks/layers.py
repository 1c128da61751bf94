"""Pieces that several architectures share."""

import torch
from torch import Tensor, nn

# Context for networks that pool globally or reach hundreds of pixels, where exact tiles cannot be had.
PRACTICAL_MARGIN = 48


def conv(
    inputs: int, outputs: int, size: int = 3, *, bias: bool = True, stride: int = 1, dilation: int = 1
) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, dilation * (size - 1) // 2, dilation, bias=bias)


def leaky() -> nn.LeakyReLU:
    return nn.LeakyReLU(0.2)


def normalised_conv(inputs: int, outputs: int, momentum: float = 0.1) -> list[nn.Module]:
    return [conv(inputs, outputs, bias=False), nn.BatchNorm2d(outputs, momentum=momentum), nn.ReLU()]


class Residual(nn.Sequential):
    """Its layers, times `gain`, plus its input."""

    def __init__(self, *layers: nn.Module, gain: float = 1) -> None:
        super().__init__(*layers)
        self.gain = gain

    def forward(self, input: Tensor) -> Tensor:
        change = super().forward(input)
        return input + (change if self.gain == 1 else change * self.gain)


class ChannelAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        narrow = max(1, width // 16)
        self.gate = nn.Sequential(conv(width, narrow, 1), nn.ReLU(), conv(narrow, width, 1), nn.Sigmoid())

    def forward(self, features: Tensor) -> Tensor:
        return features * self.gate(features.mean(dim=(2, 3), keepdim=True))


def enlarging_steps(scale: int) -> list[int]:
    steps = {1: [], 2: [2], 3: [3], 4: [2, 2], 8: [2, 2, 2]}
    if scale not in steps:
        raise ValueError("scale must be 1, 2, 3, 4 or 8")
    return steps[scale]


@torch.no_grad()
def initialise_as_dncnn(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
        elif isinstance(layer, nn.BatchNorm2d):
            layer.weight.normal_(0, (2 / 576) ** 0.5).clamp_(-0.025, 0.025)
