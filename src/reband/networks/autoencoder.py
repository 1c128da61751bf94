"""The denoising autoencoder of Villar-Corrales et al. (2021)."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from reband.networks.base import Network


def pool(features: Tensor) -> tuple[Tensor, Tensor]:
    """2x2 maxima, and ones at their places. (ONNX's own indices do not survive a change of image size.)"""
    pooled = functional.max_pool2d(features, 2)
    even = features[..., : 2 * pooled.shape[2], : 2 * pooled.shape[3]]
    winners = functional.pixel_unshuffle(even, 2).unflatten(1, (-1, 4)).argmax(dim=2, keepdim=True)
    indices = winners == torch.arange(4, device=features.device).reshape(4, 1, 1)
    return pooled, functional.pixel_shuffle(indices.flatten(1, 2).to(features.dtype), 2)


class Autoencoder(Network):
    """Three unpadded 5x5 convolutions with pooling, `width` to 4 x `width` wide, and their mirror image."""

    value_range = (-0.5, 0.5)
    size_multiple = 8
    smallest_side = 40

    def __init__(self, channels: int = 3, width: int = 64) -> None:
        super().__init__(channels, 1, margin=40)
        widths = list(pairwise([channels, width, 2 * width, 4 * width]))
        self.encoders = nn.ModuleList(nn.Conv2d(narrow, wide, 5) for narrow, wide in widths)
        self.decoders = nn.ModuleList(nn.ConvTranspose2d(wide, narrow, 5) for narrow, wide in reversed(widths))

    def compute(self, images: Tensor) -> Tensor:
        features, stored = images, []
        for encoder in self.encoders:
            unpooled = encoder(features).relu()
            features, indices = pool(unpooled)
            stored.append((indices, unpooled.shape[2] - indices.shape[2], unpooled.shape[3] - indices.shape[3]))
        for decoder in self.decoders:
            indices, odd_row, odd_column = stored.pop()
            features = functional.interpolate(features, scale_factor=2) * indices
            features = decoder(functional.pad(features, (0, odd_column, 0, odd_row)))
            features = features.relu() if stored else features
        return features
