"""RIDNet (Anwar and Barnes, 2019), as the SFM paper trained it."""

import torch
from torch import Tensor, nn

from reband.networks.base import Network
from reband.networks.layers import PRACTICAL_MARGIN, ChannelAttention, Residual, conv, initialise_as_dncnn

MEAN = 0.42997


class DilatedBranches(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(conv(width, width, dilation=first), nn.ReLU(), conv(width, width, dilation=second), nn.ReLU())
            for first, second in ((1, 2), (3, 4))
        )

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([branch(features) for branch in self.branches], dim=1)


def _attention_module(width: int) -> nn.Module:
    return nn.Sequential(
        Residual(DilatedBranches(width), conv(2 * width, width), nn.ReLU()),
        Residual(conv(width, width), nn.ReLU(), conv(width, width)),
        nn.ReLU(),
        Residual(conv(width, width), nn.ReLU(), conv(width, width), nn.ReLU(), conv(width, width, 1)),
        nn.ReLU(),
        ChannelAttention(width),
    )


class RIDNet(Network):
    """`blocks` modules of dilated branches, residual blocks and channel attention."""

    exact_tiling = False

    def __init__(self, channels: int = 1, width: int = 64, blocks: int = 4) -> None:
        super().__init__(channels, 1, margin=min(2 + 12 * blocks, PRACTICAL_MARGIN))
        modules = [_attention_module(width) for _ in range(blocks)]
        self.layers = nn.Sequential(conv(channels, width), nn.ReLU(), *modules, conv(width, channels))
        initialise_as_dncnn(self)

    def compute(self, images: Tensor) -> Tensor:
        return self.layers(images - MEAN) + MEAN + images
