"""Iterative Kernel Correction (Gu et al., 2019): an upscaler told the blur, and two networks that estimate it."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from reband.networks.base import Network
from reband.networks.layers import PRACTICAL_MARGIN, conv, enlarging_steps, leaky

KERNEL_SIDE = 21


def _with_tiled(features: Tensor, vector: Tensor) -> Tensor:
    return torch.cat([features, vector[..., None, None].expand(-1, -1, *features.shape[2:])], dim=1)


def _wide_convs(widths: list[int], strided: set[int]) -> nn.Sequential:
    convs = [conv(a, b, 5, stride=1 + (index in strided)) for index, (a, b) in enumerate(pairwise(widths))]
    for each in convs:  # with the default start, the image fades out before the last layer
        nn.init.kaiming_normal_(each.weight, 0.2)
    with torch.no_grad():  # blur shows in differences, which brightness would drown
        convs[0].weight -= convs[0].weight.mean(dim=(2, 3), keepdim=True)
    return nn.Sequential(*(layer for each in convs for layer in (each, leaky())))


class FeatureTransform(nn.Module):
    def __init__(self, width: int, code: int) -> None:
        super().__init__()
        self.gain, self.offset = (
            nn.Sequential(conv(width + code, width // 2), leaky(), conv(width // 2, width)) for _ in range(2)
        )

    def forward(self, features: Tensor, code: Tensor) -> Tensor:
        both = _with_tiled(features, code)
        return features * self.gain(both).sigmoid() + self.offset(both)


class TransformBlock(nn.Module):
    def __init__(self, width: int, code: int) -> None:
        super().__init__()
        self.transforms = nn.ModuleList(FeatureTransform(width, code) for _ in range(2))
        self.convs = nn.ModuleList(conv(width, width) for _ in range(2))

    def forward(self, features: Tensor, code: Tensor) -> Tensor:
        change = features
        for transform, layer in zip(self.transforms, self.convs, strict=True):
            change = layer(transform(change, code).relu())
        return features + change


class SFTMD(nn.Module):
    """Enlarges (N, channels, H, W) images given their kernels' (N, code) codes."""

    def __init__(self, channels: int = 3, scale: int = 4, width: int = 64, blocks: int = 16, code: int = 10) -> None:
        super().__init__()
        self.head = nn.Sequential(conv(channels, width), leaky(), conv(width, width), leaky(), conv(width, width))
        self.blocks = nn.ModuleList(TransformBlock(width, code) for _ in range(blocks))
        self.transform = FeatureTransform(width, code)
        steps = [(conv(width, width * step**2), nn.PixelShuffle(step), leaky()) for step in enlarging_steps(scale)]
        self.tail = nn.Sequential(conv(width, width), *(layer for step in steps for layer in step))
        self.last = conv(width, channels, 9)
        assert self.last.bias is not None
        nn.init.constant_(self.last.bias, 0.5)  # an output that starts below zero gets no gradient past the clamp

    def forward(self, images: Tensor, code: Tensor) -> Tensor:
        features = first = self.head(images)
        for block in self.blocks:
            features = block(features, code)
        return self.last(self.tail(self.transform(features + first, code))).clamp(0, 1)


class Predictor(nn.Module):
    """The first estimate of the code, from the input image."""

    def __init__(self, channels: int = 3, width: int = 64, code: int = 10) -> None:
        super().__init__()
        self.layers = _wide_convs([channels, *[width] * 5, code], strided={3})

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images).mean(dim=(2, 3))


class Corrector(nn.Module):
    """A better code, from the artefacts that a wrong one left in the upscaled image."""

    def __init__(self, channels: int = 3, width: int = 64, code: int = 10) -> None:
        super().__init__()
        self.image = _wide_convs([channels, *[width] * 7], strided={1, 3})
        self.code = nn.Sequential(nn.Linear(code, width), leaky(), nn.Linear(width, width), leaky())
        self.change = nn.Sequential(
            conv(2 * width, 2 * width, 1), leaky(), conv(2 * width, width, 1), leaky(), conv(width, code, 1)
        )

    def forward(self, enlarged: Tensor, code: Tensor) -> Tensor:
        return code + self.change(_with_tiled(self.image(enlarged), self.code(code))).mean(dim=(2, 3))


class IKC(Network):
    """Blind: predicts a code, corrects it `corrections` times, and upscales with the last one."""

    exact_tiling = False  # each tile estimates its own kernel
    basis: Tensor

    def __init__(
        self, channels: int = 3, scale: int = 4, width: int = 64, blocks: int = 16, code: int = 10, corrections: int = 7
    ) -> None:
        super().__init__(channels, scale, margin=min(12 + 6 * blocks, PRACTICAL_MARGIN))
        self.corrections = corrections
        self.enlarger = SFTMD(channels, scale, width, blocks, code)
        self.predictor, self.corrector = Predictor(channels, width, code), Corrector(channels, width, code)
        self.register_buffer("basis", torch.zeros(KERNEL_SIDE**2, code))

    def fit_basis(self, kernels: Tensor) -> None:
        """Take the leading principal components of (N, 21, 21) kernels."""
        components = torch.linalg.eigh(kernels.flatten(1).double().T.cov()).eigenvectors
        self.basis.copy_(components.flip(1)[:, : self.basis.shape[1]])

    def encode(self, kernels: Tensor) -> Tensor:
        return kernels.flatten(1) @ self.basis

    def estimate(self, images: Tensor) -> Tensor:
        code = self.predictor(images)
        for _ in range(self.corrections):
            code = self.corrector(self.enlarger(images, code), code)
        return code

    def compute(self, images: Tensor) -> Tensor:
        return self.enlarger(images, self.estimate(images))
