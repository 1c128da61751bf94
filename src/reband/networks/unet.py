"""The U-Net of Noise2Noise (Lehtinen et al., 2018), bias-free as the SFM paper trained it."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from reband.networks.base import Network
from reband.networks.layers import conv, initialise_as_dncnn


def _layers(*widths: int) -> nn.Sequential:
    pairs = pairwise(widths)
    return nn.Sequential(*(layer for pair in pairs for layer in (conv(*pair, bias=False), nn.LeakyReLU(0.1))))


class UNet(Network):
    """`levels` poolings at `width` channels, and twice as many channels on the way up."""

    def __init__(self, channels: int = 1, width: int = 48, levels: int = 5) -> None:
        if levels < 2 or width < 2:
            raise ValueError("levels and width must be at least 2")
        super().__init__(channels, 1, margin=5 * 2**levels)
        self.size_multiple = 2**levels
        self.encoders = nn.ModuleList(
            [_layers(channels, width, width), *(_layers(width, width) for _ in range(levels))]
        )
        self.decoders = nn.ModuleList(
            [
                _layers(2 * width + channels, 4 * width // 3, 2 * width // 3),
                *(_layers(3 * width, 2 * width, 2 * width) for _ in range(levels - 2)),
                _layers(2 * width, 2 * width, 2 * width),
            ]
        )
        self.last = conv(2 * width // 3, channels, bias=False)
        initialise_as_dncnn(self)

    def compute(self, images: Tensor) -> Tensor:
        skips = [images]
        for encoder in list(self.encoders)[:-1]:
            skips.append(functional.max_pool2d(encoder(skips[-1]), 2))
        features = self.encoders[-1](skips.pop())
        for decoder in reversed(list(self.decoders)):
            features = decoder(torch.cat([functional.interpolate(features, scale_factor=2), skips.pop()], dim=1))
        return self.last(features)
