"""RCAN (Zhang et al., 2018)."""

import torch
from torch import Tensor, nn

from reband.networks.base import Network
from reband.networks.layers import PRACTICAL_MARGIN, ChannelAttention, Residual, conv, enlarging_steps

RGB_MEAN = (0.4488, 0.4371, 0.4040)


def _shift(by: Tensor) -> nn.Conv2d:
    """A frozen 1x1 convolution, as the public checkpoints store the mean."""
    layer = conv(len(by), len(by), 1)
    layer.load_state_dict({"weight": torch.eye(len(by))[..., None, None], "bias": by})
    return layer.requires_grad_(False)


class RCAN(Network):
    """`groups` residual groups of `blocks` blocks with channel attention."""

    value_range = (0, 255)
    exact_tiling = False

    def __init__(self, channels: int = 3, scale: int = 4, width: int = 64, groups: int = 10, blocks: int = 20) -> None:
        super().__init__(channels, scale, margin=min(4 + groups * (2 * blocks + 1), PRACTICAL_MARGIN))

        def block() -> nn.Module:
            return Residual(conv(width, width), nn.ReLU(), conv(width, width), ChannelAttention(width))

        def group() -> nn.Module:
            return Residual(*(block() for _ in range(blocks)), conv(width, width))

        mean = 255 * torch.tensor(RGB_MEAN if channels == 3 else [sum(RGB_MEAN) / 3] * channels)
        self.sub_mean, self.add_mean = _shift(-mean), _shift(mean)
        self.head = conv(channels, width)
        self.body = Residual(*(group() for _ in range(groups)), conv(width, width))
        steps = [(conv(width, width * step**2), nn.PixelShuffle(step)) for step in enlarging_steps(scale)]
        self.tail = nn.Sequential(nn.Sequential(*(layer for step in steps for layer in step)), conv(width, channels))

    def compute(self, images: Tensor) -> Tensor:
        return self.add_mean(self.tail(self.body(self.head(self.sub_mean(images)))))
