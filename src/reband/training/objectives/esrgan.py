"""ESRGAN: a pixel loss, a feature loss and a relativistic discriminator."""

from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from reband.errors import RebandError
from reband.networks import Discriminator, Network
from reband.networks.backbones import Backbone
from reband.training.context import Context
from reband.training.objectives.base import Objective, PixelLoss
from reband.training.objectives.regression import Regression
from reband.training.weights import read_state_dict


class Esrgan(PixelLoss):
    kind: Literal["esrgan"] = "esrgan"
    loss: Literal["log-mse", "mse", "sse", "l1"] = "l1"
    weight: float = Field(0.01, gt=0)
    feature_weight: float = Field(1, ge=0)
    adversarial_weight: float = Field(0.005, ge=0)
    feature_network: str = "timm/vgg19.tv_in1k"  # a file, or a name on the Hugging Face hub
    discriminator_width: int = Field(64, ge=1)

    def start(self, context: Context) -> Objective:
        return Adversarial(self, context)


def load_backbone(name_or_file: str) -> Backbone:
    path = Path(name_or_file)
    if not path.is_file():
        from huggingface_hub import hf_hub_download

        try:
            path = Path(hf_hub_download(name_or_file, "model.safetensors"))
        except Exception as error:  # the hub's and its HTTP client's errors share no narrower base
            cause = type(error).__name__
            raise RebandError(
                f"{name_or_file}: not a file, and not to be had from the Hugging Face hub ({cause})"
            ) from None
    weights = read_state_dict(path)
    try:
        return Backbone(weights)
    except ValueError as error:
        raise RebandError(f"{name_or_file}: {error}") from None


def relativistic_loss(higher: Tensor, lower: Tensor) -> Tensor:
    """The cross-entropy of each logit in `higher` exceeding the mean of `lower`, and the other way round."""
    return (functional.softplus(lower.mean() - higher).mean() + functional.softplus(lower - higher.mean()).mean()) / 2


class Adversarial(Regression):
    def __init__(self, settings: Esrgan, context: Context) -> None:
        super().__init__(settings, context, "unmasked")
        network, crop = context.network_as(Network), self.sampler.crop_at(0)
        if crop * network.scale < 32 or crop != self.sampler.crop_at(1) or context.stage.batch < 2:
            raise RebandError("ESRGAN needs batches of at least 2, and one fixed crop of at least 32 output pixels")
        self.settings, self.features = settings, load_backbone(settings.feature_network).to(context.device)
        self.helper = Discriminator(network.channels, crop * network.scale, settings.discriminator_width)
        self.judge = context.learner(self.helper)
        self.optimisers += self.judge.optimisers

    def step(self, step: int, rng: np.random.Generator) -> float:
        inputs, real, _ = self.sampler.batch(rng)
        fake = self.network(inputs)
        with torch.no_grad():
            real_features, real_logits = self.features(real), self.helper(real)
        loss = self.learner.step_optimizer(
            self.loss.of(fake - real)
            + self.settings.feature_weight * functional.l1_loss(self.features(fake), real_features)
            + self.settings.adversarial_weight * relativistic_loss(self.helper(fake), real_logits)
        )
        self.judge.step_optimizer(relativistic_loss(self.helper(real), self.helper(fake.detach())))
        return loss
