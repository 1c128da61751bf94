"""What the trainer and the engine need to know of any network."""

from torch import Tensor, autocast, bfloat16, nn


class Network(nn.Module):
    """Maps (N, channels, H, W) in [0, 1] to (N, channels, H * scale, W * scale) in [0, 1]."""

    value_range: tuple[float, float] = (0, 1)  # what 0 and 1 become for the layers
    size_multiple = 1  # H and W must be multiples of this...
    smallest_side = 1  # ...and at least this
    hidden_width = 1  # values per input pixel in the largest tensor that is no layer's output
    exact_tiling = True  # tiles that overlap by the margin give the whole image's result
    mixed_precision: tuple[str, ...] = ("cuda",)  # the devices on which training runs the layers in bfloat16

    def __init__(self, channels: int, scale: int, margin: int) -> None:
        """`margin` is the context, in input pixels, that a tile needs on each side."""
        super().__init__()
        self.channels, self.scale, self.margin = channels, scale, margin

    def forward(self, *images: Tensor) -> Tensor:
        if self.training and images[0].device.type in self.mixed_precision:
            with autocast(images[0].device.type, bfloat16):
                return self._in_range(*images).float()
        return self._in_range(*images)

    def _in_range(self, *images: Tensor) -> Tensor:
        low, high = self.value_range
        if (low, high) == (0, 1):
            return self.compute(*images)
        return (self.compute(*(each * (high - low) + low for each in images)) - low) / (high - low)

    def compute(self, images: Tensor, /) -> Tensor:
        """The layers, on values in `value_range`."""
        raise NotImplementedError
