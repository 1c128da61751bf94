"""DnCNN (Zhang et al., 2017), as the SFM paper trained it."""

from torch import Tensor, nn

from reband.networks.base import Network
from reband.networks.layers import conv, initialise_as_dncnn, normalised_conv


class DnCNN(Network):
    """`depth` bias-free convolutions that predict the noise."""

    def __init__(self, channels: int = 1, width: int = 64, depth: int = 17) -> None:
        super().__init__(channels, 1, margin=max(depth, 2))
        hidden = [layer for _ in range(depth - 2) for layer in normalised_conv(width, width)]
        self.noise = nn.Sequential(
            conv(channels, width, bias=False), nn.ReLU(), *hidden, conv(width, channels, bias=False)
        )
        initialise_as_dncnn(self)

    def compute(self, images: Tensor) -> Tensor:
        return images - self.noise(images)
