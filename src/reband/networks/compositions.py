"""Upscaling noisy images with any fixed denoiser before or inside the network (Villar-Corrales et al., 2021)."""

import math
from typing import Self

from torch import Tensor

from reband.networks.base import Network
from reband.networks.wdsr import WDSR


class Composition(Network):
    def __init__(self, denoiser: Network, enlarger: Network) -> None:
        if denoiser.scale != 1 or denoiser.channels != enlarger.channels:
            raise ValueError("the denoiser must have scale 1 and the enlarger's channels")
        super().__init__(enlarger.channels, enlarger.scale, margin=denoiser.margin + enlarger.margin)
        self.denoiser, self.enlarger = denoiser.requires_grad_(False).eval(), enlarger
        self.size_multiple = math.lcm(denoiser.size_multiple, enlarger.size_multiple)
        self.smallest_side = max(denoiser.smallest_side, enlarger.smallest_side)
        self.hidden_width = max(denoiser.hidden_width, enlarger.hidden_width)
        self.exact_tiling = denoiser.exact_tiling and enlarger.exact_tiling

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.denoiser.eval()  # its normalisation statistics are fixed too
        return self


class PreNetwork(Composition):
    """The upscaler sees only the denoised image."""

    def compute(self, images: Tensor) -> Tensor:
        return self.enlarger(self.denoiser(images))


class InNetwork(Composition):
    """WDSR's body sees the noisy image, and its skip the denoised one."""

    def __init__(self, denoiser: Network, enlarger: WDSR) -> None:
        if not isinstance(enlarger, WDSR):
            raise ValueError("the enlarger must be a WDSR, whose skip takes the denoised image")
        super().__init__(denoiser, enlarger)

    def compute(self, images: Tensor) -> Tensor:
        return self.enlarger(images, self.denoiser(images))
