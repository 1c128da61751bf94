"""The gate of a sparse mixture of experts: blend weights for one image, from patches of it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reband.networks.base import Network
from reband.ops.color import OPPONENT

HEAD_COUNT, HEAD_WIDTH = 8, 8  # of the attention pooling
DETAIL_GAIN = 256  # the logarithm is linear below about one 8-bit step
MAX_ATTENTION_LOGIT = 4  # bounded, so that one patch among hundreds cannot decide for the image
PRUNE_RATIO = 0.25  # of the largest weight; subtracted from all, so that a weight reaches zero continuously


class Gate(Network):
    """Maps one image's patches (P, channels, H, W) to weights (policies, 1 + experts), whose rows sum to 1.

    Column 0 is the baseline: the input itself, or its bicubic upscale. `scale` is that of the experts.
    """

    mixed_precision = ()
    smallest_side = 12
    logit_offsets: Tensor
    prior_offsets: Tensor
    temperature: Tensor

    def __init__(self, channels: int = 3, scale: int = 1, experts: int = 5, policies: int = 2, width: int = 48) -> None:
        super().__init__(channels, scale, margin=0)
        pooled_width = 2 * HEAD_COUNT * HEAD_WIDTH
        input_width, stem_width = (2 * channels, 32) if scale == 1 else (2 * channels + 2, 48)
        self.stem = nn.Sequential(
            nn.Conv2d(input_width, stem_width, 4, 2), nn.ReLU(), nn.Conv2d(stem_width, width, 4, 2), nn.ReLU()
        )
        self.context = nn.Conv2d(width, width, 3, padding=1)
        self.projection = nn.Conv2d(width, pooled_width + HEAD_COUNT, 1)
        self.mlp = nn.Sequential(nn.Conv2d(pooled_width, 128, 1), nn.ReLU(), nn.Conv2d(128, 64, 1), nn.Softsign())
        self.classifier = nn.Linear(64, policies * (1 + experts))
        self.error_regressor = nn.Linear(64, 1 + experts)  # an auxiliary task for training
        self.register_buffer("logit_offsets", torch.zeros(policies, 1 + experts))  # masks an expert in a policy
        # These calibrate the weights for a whole image, and take no part in training.
        self.register_buffer("prior_offsets", torch.zeros(1 + experts))
        self.register_buffer("temperature", torch.ones(1))

    def embed_images(self, patches: Tensor) -> Tensor:
        """(N, P, C, H, W) patches of N images to (N, 64)."""
        images = patches.flatten(0, 1)
        if self.channels == 3:  # a scene has far less detail in its colour than in its luma, and noise does not
            images = functional.conv2d(images, images.new_tensor(OPPONENT)[..., None, None])
        interior = images[..., 1:-1, 1:-1]
        detail = interior - functional.avg_pool2d(images, 3, 1)
        compressed = torch.log(1 + DETAIL_GAIN * detail.relu()) - torch.log(1 + DETAIL_GAIN * (-detail).relu())
        inputs = [2 * interior - 1, compressed / 2]
        if self.scale > 1:  # an edge's profile tells blur, aliasing and sharpening apart, whatever its contrast
            inputs += [_standardise(planes[:, :1]) for planes in (interior, detail)]
        features = self.stem(torch.cat(inputs, 1).contiguous(memory_format=torch.channels_last))
        features = self.projection(features + self.context(features).relu())
        positions = features.permute(0, 2, 3, 1).reshape(patches.shape[0], -1, features.shape[1])
        values, attended, scores = positions.split([HEAD_COUNT * HEAD_WIDTH] * 2 + [HEAD_COUNT], 2)
        attention = (MAX_ATTENTION_LOGIT * torch.tanh(scores / MAX_ATTENTION_LOGIT)).softmax(1)
        attended = (attended.unflatten(2, (HEAD_COUNT, HEAD_WIDTH)) * attention[..., None]).sum(1).flatten(1)
        pooled = torch.cat([values.relu().mean(1), attended], 1)
        pooled = pooled / (pooled.square().mean(1, keepdim=True) + 0.1).sqrt()
        return self.mlp(pooled[..., None, None]).flatten(1)

    def compute_logits(self, embeddings: Tensor) -> Tensor:
        """(N, policies, 1 + experts)."""
        return 2 * self.classifier(embeddings).unflatten(1, self.logit_offsets.shape) + self.logit_offsets

    def compute(self, patches: Tensor) -> Tensor:
        logits = self.compute_logits(self.embed_images(patches[None]))[0]
        return prune_weights(((logits + self.prior_offsets) / self.temperature).softmax(-1))


def _standardise(planes: Tensor) -> Tensor:
    centred = planes - planes.mean((2, 3), keepdim=True)
    return centred / (centred.square().mean((2, 3), keepdim=True) + (2 / DETAIL_GAIN) ** 2).sqrt()


def prune_weights(weights: Tensor) -> Tensor:
    """Zero the small weights along the last axis, so that their experts need not run."""
    remainders = (weights - PRUNE_RATIO * weights.amax(-1, keepdim=True)).relu()
    return remainders / remainders.sum(-1, keepdim=True)
