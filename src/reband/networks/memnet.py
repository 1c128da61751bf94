"""MemNet (Tai et al., 2017), in the SFM paper's small form without intermediate supervision."""

import torch
from torch import Tensor, nn

from reband.networks.base import Network
from reband.networks.layers import Residual, conv, initialise_as_dncnn


class Unit(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int = 3) -> None:
        super().__init__()
        self.bn, self.conv = nn.BatchNorm2d(inputs), conv(inputs, outputs, size, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        return self.conv(self.bn(features).relu())


class MemoryBlock(nn.Module):
    def __init__(self, width: int, recursions: int, memories: int) -> None:
        super().__init__()
        self.recursions = nn.ModuleList(Residual(Unit(width, width), Unit(width, width)) for _ in range(recursions))
        self.gate = Unit(width * (recursions + memories), width, 1)

    def forward(self, memories: list[Tensor]) -> Tensor:
        recent = [memories[-1]]
        for recursion in self.recursions:
            recent.append(recursion(recent[-1]))
        return self.gate(torch.cat(recent[1:] + memories, dim=1))


class MemNet(Network):
    """`blocks` memory blocks, each of `recursions` residual blocks and a gate over all that came before."""

    def __init__(self, channels: int = 1, width: int = 20, blocks: int = 6, recursions: int = 4) -> None:
        super().__init__(channels, 1, margin=2 + 2 * blocks * recursions)
        self.extractor = Unit(channels, width)
        self.blocks = nn.ModuleList(MemoryBlock(width, recursions, index + 1) for index in range(blocks))
        self.reconstructor = Unit(width, channels)
        initialise_as_dncnn(self)

    def compute(self, images: Tensor) -> Tensor:
        memories = [self.extractor(images)]
        for block in self.blocks:
            memories.append(block(memories))
        return images + self.reconstructor(memories[-1])
