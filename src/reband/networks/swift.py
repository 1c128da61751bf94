"""reband's own network: a small residual U-Net made only of the operations that CPUs run fastest."""

import math
from collections.abc import Sequence
from itertools import pairwise
from operator import le

import torch
from torch import Tensor, nn
from torch.nn import functional

from reband.networks.base import Network
from reband.networks.enlarging import added_to_bilinear, doubled

GAIN = 4  # brings images in [0, 1] to about unit variance


def _start_small(layer: nn.Conv2d) -> nn.Conv2d:
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.mul_(0.1)
    return layer


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = _start_small(nn.Conv2d(width, width, 3, padding=1))

    def forward(self, features: Tensor) -> Tensor:
        change: Tensor = self.second(self.first(features).relu_())
        return change.add_(features)


class GatedBlock(Block):
    """Scales each feature by a learnt share before mixing: the shrinkage that ReLUs can only approximate."""

    def forward(self, features: Tensor) -> Tensor:
        # Halving the weights rather than the pixels lets the runtime fuse the whole gate into the convolution.
        weight, bias = self.first.parameters()
        shares = functional.hardtanh_(functional.conv2d(features, weight / 2, (bias + 1) / 2, padding=1), 0, 1)
        change: Tensor = self.second(features * shares)
        return change.add_(features)


class Swift(Network):
    """Denoises at half resolution (scale 1, unless `full_size`), or denoises and upscales at the input's.

    Each of `widths` is a level with `blocks` (one number, or one a level) residual blocks on the way down and as many
    on the way up, where they can be `gated`.
    """

    # A CPU without these instructions would emulate bfloat16, slowly.
    mixed_precision = ("cuda", "cpu") if torch.cpu.get_capabilities().get("avx512_bf16") else ("cuda",)

    def __init__(
        self,
        channels: int = 3,
        scale: int = 1,
        widths: Sequence[int] = (32, 48, 96),
        blocks: int | Sequence[int] = 1,
        gated: bool = False,
        full_size: bool = False,
    ) -> None:
        stride = 2 if scale == 1 and not full_size else 1
        multiple = stride * 2 ** (len(widths) - 1)
        depths = [blocks] * len(widths) if isinstance(blocks, int) else blocks
        if len(depths) != len(widths):
            raise ValueError("blocks must be one number, or one for each of the widths")
        reach = 4 * stride * sum(depth << level for level, depth in enumerate(depths)) + multiple + stride
        # The outer fifth of the reach moves a trained network's output by under 0.1 grey levels.
        super().__init__(channels, scale, margin=math.ceil(0.8 * reach / multiple) * multiple)
        self.stride, self.size_multiple, self.gated = stride, multiple, gated
        self.smallest_side = 4 * multiple  # in less, the coarsest level is nothing but border

        def stages(block: type[Block]) -> nn.ModuleList:
            levels = zip(widths, depths, strict=True)
            return nn.ModuleList(nn.Sequential(*(block(width) for _ in range(depth))) for width, depth in levels)

        self.head = nn.Conv2d(channels, widths[0], self.stride + 2, self.stride, padding=1)
        self.encoders = stages(Block)
        self.downs = nn.ModuleList(nn.Conv2d(fine, coarse, 2, 2) for fine, coarse in pairwise(widths))
        self.ups = nn.ModuleList(nn.Conv2d(coarse, 4 * fine, 1) for fine, coarse in pairwise(widths))
        self.decoders = stages(GatedBlock if gated else Block)
        self.tail = _start_small(nn.Conv2d(widths[0], channels * (self.stride * scale) ** 2, 3, padding=1))

    @torch.no_grad()
    def grow_from(self, smaller: "Swift") -> set[str]:
        """Take over a network like this one with no more features or blocks, and name the weights taken, if any.

        Its features read none of the new ones yet, so at the same scale both give the same result.
        """
        own, offered = self.state_dict(), smaller.state_dict()
        if smaller.scale != self.scale:
            del offered["tail.weight"], offered["tail.bias"]
        alike = len({(each.channels, each.stride, len(each.ups), each.gated) for each in (smaller, self)}) == 1
        if not (alike and all(name in own and all(map(le, offered[name].shape, own[name].shape)) for name in offered)):
            return set()
        for name, weight in own.items():
            if name in offered:
                weight[: len(offered[name])] = 0
                weight[tuple(map(slice, offered[name].shape))] = offered[name]
            elif ".second." in name:
                weight.zero_()
        return set(offered)

    def compute(self, images: Tensor) -> Tensor:
        features, skips = self._head(images), []
        for level, down in enumerate(self.downs):
            skips.append(self.encoders[level](features))
            features = down(skips[-1])
        features = self.decoders[-1](self.encoders[-1](features))
        for level in reversed(range(len(self.ups))):
            features = self.decoders[level](doubled(self.ups[level], features) + skips[level])
        if self.scale > 1:
            return added_to_bilinear(images, self._tail(features), self.scale)
        return images + functional.pixel_shuffle(self._tail(features), self.stride)

    # The gain acts on the weights rather than on the pixels, so it costs nothing when running.

    def _head(self, images: Tensor) -> Tensor:
        return functional.conv2d(images - 0.5, self.head.weight * GAIN, self.head.bias, self.stride, padding=1)

    def _tail(self, features: Tensor) -> Tensor:
        weight, bias = (part / GAIN for part in self.tail.parameters())
        return functional.conv2d(features, weight, bias, padding=1)
