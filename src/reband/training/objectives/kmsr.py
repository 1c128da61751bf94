"""KMSR's two stages: a GAN over kernels estimated from the user's images, then a network for that pool of blurs."""

from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from reband.degrade import KernelBlur
from reband.errors import RebandError
from reband.networks import KMSR, KernelCritic, KernelGenerator
from reband.networks.kmsr import KERNEL_SIDE, LATENT, enlarge_bicubically
from reband.ops.arrays import as_array_like
from reband.schema import Schema
from reband.training.context import Context
from reband.training.data.examples import as_sample
from reband.training.objectives.base import Objective, PixelLoss
from reband.training.objectives.kernel_estimation import estimate_kernel
from reband.training.objectives.regression import Regression

CANDIDATE_PATCHES = 8


class KernelGan(Schema):
    """The stage's `crop` is the side of the patches that kernels are estimated from, before upscaling."""

    kind: Literal["kernel-gan"] = "kernel-gan"
    scale: int = Field(4, ge=1)  # 1 for images that are already upscaled
    critic_steps: int = Field(5, ge=1)
    weight_limit: float = Field(0.01, gt=0)

    def start(self, context: Context) -> Objective:
        return _Wasserstein(self, context)


class KernelPool(PixelLoss):
    kind: Literal["kernel-pool"] = "kernel-pool"
    loss: Literal["log-mse", "mse", "sse", "l1"] = "mse"
    kernels: str  # the name of a kernel-gan stage

    def start(self, context: Context) -> Objective:
        return _Deblurring(self, context)


def _noise(generator: KernelGenerator, count: int, rng: np.random.Generator) -> Tensor:
    return as_array_like(rng.standard_normal((count, LATENT)), generator.estimated)


class _Wasserstein(Objective):
    def __init__(self, settings: KernelGan, context: Context) -> None:
        self.settings, self.stage, self.generator = settings, context.stage, context.network_as(KernelGenerator)
        critic = KernelCritic(self.generator.width)
        self.generating, self.criticising = context.learner(self.generator), context.learner(critic)
        super().__init__([self.generating, self.criticising], critic)
        splits = (context.splits[source.dataset] for source in self.stage.sources.values())
        self.images = [example for split in splits for example in split.training]
        if self.stage.crop * settings.scale < 3 * KERNEL_SIDE:
            raise RebandError(f"estimating kernels needs a crop that is at least {3 * KERNEL_SIDE} px once enlarged")
        for example in self.images:
            example.check_fits(self.stage.crop)

    def _textured_patch(self, rng: np.random.Generator) -> np.ndarray:
        pixels, side = self.images[rng.integers(len(self.images))].capture, self.stage.crop
        corners = rng.integers(np.array(pixels.shape[:2]) - side + 1, size=(CANDIDATE_PATCHES, 2))
        patches = [as_sample(pixels[top : top + side, left : left + side], 1) for top, left in corners]
        patch = max(patches, key=lambda each: min(np.diff(each, axis=axis).std() for axis in (1, 2)))
        return enlarge_bicubically(torch.tensor(patch)[None], self.settings.scale)[0, 0].numpy()

    def step(self, step: int, rng: np.random.Generator) -> float:
        batch, limit, distance = self.stage.batch, self.settings.weight_limit, 0.0
        estimated = self.generator.estimated[: step + 1]
        if step < len(estimated):  # one a step, as each takes seconds: so they show as progress, and are checkpointed
            estimated[step] = torch.from_numpy(estimate_kernel(self._textured_patch(rng), KERNEL_SIDE))
        for _ in range(self.settings.critic_steps):
            real = estimated[rng.integers(len(estimated), size=batch)]
            real = real / real.amax(dim=(2, 3), keepdim=True)  # at unit sum they vanish in the generator's range
            with torch.no_grad():
                for weight in self.helper.parameters():
                    weight.clamp_(-limit, limit)
                fake = self.generator(_noise(self.generator, batch, rng))
            distance = -self.criticising.step_optimizer(self.helper(fake).mean() - self.helper(real).mean())
        self.generating.step_optimizer(-self.helper(self.generator(_noise(self.generator, batch, rng))).mean())
        return distance


class _Deblurring(Regression):
    def __init__(self, settings: KernelPool, context: Context) -> None:
        super().__init__(settings, context, "unmasked", part=context.network_as(KMSR).body)
        earlier = context.earlier.get(settings.kernels)
        if earlier is None or not isinstance(gan := earlier.objective_settings, KernelGan):
            raise RebandError(f"kernels = '{settings.kernels}' must name an earlier kernel-gan stage")
        if gan.scale not in (1, context.network_as(KMSR).scale):
            raise RebandError(f"the kernels are estimated at scale {gan.scale}, which is not the network's")
        self.generator = earlier.network_as(KernelGenerator)

    def begin(self) -> None:
        count = int(self.generator.estimated.flatten(1).any(dim=1).sum())
        pool = self.generator.eval().pool(_noise(self.generator, count, np.random.default_rng(0)))
        blur = KernelBlur(kernels=pool[:, 0].tolist())
        self.sampler.sources = {
            name: source.model_copy(update={"degrade": [blur, *source.degrade]})
            for name, source in self.sampler.sources.items()
        }
