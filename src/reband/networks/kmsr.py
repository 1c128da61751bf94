"""Kernel-modelling super-resolution (Zhou and Süsstrunk, 2019): the network and the kernel GAN."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reband.networks.base import Network
from reband.networks.layers import Residual, conv, leaky

KERNEL_SIDE = 25
LATENT = 100


def enlarge_bicubically(images: Tensor, scale: int) -> Tensor:
    return images if scale == 1 else functional.interpolate(images, scale_factor=scale, mode="bicubic")


class KMSR(Network):
    """Enlarges bicubically, then deblurs with `body`. At scale 1 it takes images that are already upscaled."""

    def __init__(self, channels: int = 3, scale: int = 4, width: int = 64, blocks: int = 16) -> None:
        super().__init__(channels, scale, margin=2 + -(-(2 * blocks + 2) // scale))
        layers: list[nn.Module] = [conv(channels, width, bias=False), nn.ReLU()]
        for _ in range(blocks):
            layers += [Residual(conv(width, width), nn.ReLU(), conv(width, width)), nn.ReLU()]
        self.body = nn.Sequential(*layers, conv(width, channels, bias=False))

    def compute(self, images: Tensor) -> Tensor:
        return self.body(enlarge_bicubically(images, self.scale))


class KernelGenerator(nn.Module):
    """Maps (N, 100) Gaussian noise to (N, 1, 25, 25) kernels, and keeps the `kernels` real ones that it imitates."""

    estimated: Tensor

    def __init__(self, width: int = 256, kernels: int = 1000) -> None:
        super().__init__()
        self.width = width
        layers: list[nn.Module] = []
        for inputs, outputs, stride in ((LATENT, 4 * width, 1), (4 * width, 2 * width, 2), (2 * width, width, 2)):
            layers += [nn.ConvTranspose2d(inputs, outputs, 4, stride, stride - 1), nn.BatchNorm2d(outputs), nn.ReLU()]
        self.layers = nn.Sequential(*layers, nn.ConvTranspose2d(width, 1, 4, 2, 1), nn.Conv2d(1, 1, 8), nn.Tanh())
        for weight in self.parameters():
            if weight.ndim == 4:  # the critic's normalisation hides the amplitude, so start near zero
                nn.init.normal_(weight, 0, 0.02)
        self.register_buffer("estimated", torch.zeros(kernels, 1, KERNEL_SIDE, KERNEL_SIDE))

    def forward(self, noise: Tensor) -> Tensor:
        return self.layers(noise[..., None, None])

    @torch.no_grad()
    def pool(self, noise: Tensor) -> Tensor:
        """The estimated kernels and one generated from each row of `noise`, all summing to one."""
        kernels = torch.cat([self.estimated, self(noise).clamp(0, 1)])
        sums = kernels.sum(dim=(1, 2, 3), keepdim=True)
        return (kernels / sums)[sums.flatten() > 0]


class KernelCritic(nn.Sequential):
    def __init__(self, width: int = 256) -> None:
        layers: list[nn.Module] = []
        for inputs, outputs in ((1, width), (width, 2 * width), (2 * width, 4 * width)):
            layers += [conv(inputs, outputs, 4, stride=2), nn.InstanceNorm2d(outputs, affine=True), leaky()]
        super().__init__(*layers, nn.Conv2d(4 * width, 1, 3))
