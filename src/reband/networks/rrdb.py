"""ESRGAN's generator, RRDB, and its discriminator (Wang et al., 2018)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reband.networks.base import Network
from reband.networks.layers import PRACTICAL_MARGIN, Residual, conv, enlarging_steps, leaky

RESIDUAL_GAIN = 0.2


class DenseBlock(nn.Module):
    def __init__(self, width: int, growth: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(conv(width + index * growth, growth if index < 4 else width) for index in range(5))

    def forward(self, features: Tensor) -> Tensor:
        *growing, last = self.convs
        seen = features
        for layer in growing:
            seen = torch.cat([seen, functional.leaky_relu(layer(seen), 0.2)], dim=1)
        return features + RESIDUAL_GAIN * last(seen)


class RRDB(Network):
    """`blocks` residual-in-residual blocks, each of three dense blocks that grow by `growth` channels a layer."""

    def __init__(self, channels: int = 3, scale: int = 4, width: int = 64, blocks: int = 23, growth: int = 32) -> None:
        reach = 15 * blocks + 5
        super().__init__(channels, scale, margin=min(reach, PRACTICAL_MARGIN))
        self.exact_tiling = reach <= PRACTICAL_MARGIN
        self.head = conv(channels, width)
        self.blocks = nn.Sequential(
            *(Residual(*(DenseBlock(width, growth) for _ in range(3)), gain=RESIDUAL_GAIN) for _ in range(blocks))
        )
        self.trunk = conv(width, width)
        self.ups = nn.Sequential(
            *(
                nn.Sequential(nn.Upsample(scale_factor=step), conv(width, width), leaky())
                for step in enlarging_steps(scale)
            )
        )
        self.tail = nn.Sequential(conv(width, width), leaky(), conv(width, channels))

    def compute(self, images: Tensor) -> Tensor:
        features = self.head(images)
        return self.tail(self.ups(features + self.trunk(self.blocks(features))))


class Discriminator(nn.Sequential):
    """One logit for each image of `side` x `side` pixels; `side` is at least 32."""

    def __init__(self, channels: int = 3, side: int = 128, width: int = 64) -> None:
        layers: list[nn.Module] = [conv(channels, width), leaky()]
        inputs = width
        for stage, outputs in enumerate(width * factor for factor in (1, 2, 4, 8, 8)):
            if stage:
                layers += [conv(inputs, outputs, bias=False), nn.BatchNorm2d(outputs), leaky()]
            layers += [conv(outputs, outputs, 4, stride=2, bias=False), nn.BatchNorm2d(outputs), leaky()]
            inputs = outputs
        super().__init__(*layers, nn.Flatten(), nn.Linear(inputs * (side // 32) ** 2, 100), leaky(), nn.Linear(100, 1))
