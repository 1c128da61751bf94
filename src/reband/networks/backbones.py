"""Frozen ImageNet features for ESRGAN's feature loss, computed straight from a state dict."""

import torch
from torch import Tensor, nn
from torch.nn import functional

IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Backbone(nn.Module):
    """The last convolutional features before their ReLU, of a VGG (for VGG19: conv5_4) or a ResNet-18 or -34.

    `weights` has torchvision's or timm's keys. They are not part of this module's state dict.
    """

    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.vgg = "features.0.weight" in weights and "features.1.weight" not in weights
        if not self.vgg and ("layer1.0.conv2.weight" not in weights or "layer1.0.conv3.weight" in weights):
            raise ValueError("not the weights of a VGG without normalisation, or of a ResNet-18 or -34")
        self.names = [name for name in weights if name.startswith(("features.", "conv1.", "bn1.", "layer"))]
        for name in self.names:
            self.register_buffer(name.replace(".", "_"), weights[name].float(), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        mean, deviation = (images.new_tensor(each)[:, None, None] for each in (IMAGENET_MEAN, IMAGENET_DEVIATION))
        images = (images - mean) / deviation  # grey broadcasts to R=G=B
        return self._vgg(images) if self.vgg else self._resnet(images)

    def _get(self, layer: str, *parts: str) -> list[Tensor]:
        return [self.get_buffer(f"{layer}.{part}".replace(".", "_")) for part in parts]

    def _vgg(self, features: Tensor) -> Tensor:
        indices = sorted({int(name.split(".")[1]) for name in self.names})
        for index in indices:
            if index:
                features = features.relu()
                # The list of layers skips one index for a ReLU, and a second for a pooling.
                features = features if index - 2 in indices else functional.max_pool2d(features, 2)
            weight, bias = self._get(f"features.{index}", "weight", "bias")
            features = functional.conv2d(features, weight, bias, padding=1)
        return features

    def _resnet(self, features: Tensor) -> Tensor:
        def layer(features: Tensor, conv: str, norm: str, stride: int = 1) -> Tensor:
            (weight,) = self._get(conv, "weight")
            features = torch.conv2d(features, weight, None, stride, weight.shape[-1] // 2)
            mean, variance, gain, bias = self._get(norm, "running_mean", "running_var", "weight", "bias")
            return functional.batch_norm(features, mean, variance, gain, bias)

        features = functional.max_pool2d(layer(features, "conv1", "bn1", 2), 3, 2, 1)
        for block in sorted({name[:8] for name in self.names if name.startswith("layer")}):
            features, shrinks = features.relu(), f"{block}.downsample.0.weight" in self.names
            change = layer(features, f"{block}.conv1", f"{block}.bn1", 1 + shrinks).relu()
            skip = layer(features, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else features
            features = skip + layer(change, f"{block}.conv2", f"{block}.bn2")
        return features
