"""Objectives that compare an output with a target image: supervised, Noise2Noise and transplanted noise."""

from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from reband.errors import RebandError
from reband.networks import Network
from reband.training.context import Context
from reband.training.objectives.base import Objective, PixelLoss, Restore
from reband.training.objectives.sampler import Pairing, Sampler
from reband.training.weights import find_network

VALIDATION_BATCH = 8


class Regression(Objective):
    """Trains the whole network, or a `part` of it that keeps the size."""

    def __init__(self, loss: PixelLoss, context: Context, pairing: Pairing, part: nn.Module | None = None) -> None:
        network = context.network_as(Network)
        self.loss, self.network = loss, part or network
        self.sampler = Sampler(context, network, 1 if part else network.scale, pairing)
        self.learner = context.learner(network)
        super().__init__([self.learner])

    def step(self, step: int, rng: np.random.Generator) -> float:
        inputs, targets, _ = self.sampler.batch(rng)
        return self.learner.step_optimizer(self.loss.of(self.network(inputs) - targets))

    def validation_errors(self, restore: Restore, inputs: Tensor, targets: Tensor) -> Tensor:
        return restore(inputs) - targets

    @torch.no_grad()
    def _psnr(self, name: str, restore: Restore) -> float:
        batches = zip(*(part.split(VALIDATION_BATCH) for part in self.sampler.validation(name)), strict=True)
        errors = torch.cat([self.validation_errors(restore, *each).flatten(1).square().mean(dim=1) for each in batches])
        return -10 * errors.clamp(min=1e-6).log10().mean().item()

    def scores(self) -> dict[str, float]:
        return {name: round(self._psnr(name, self.network), 2) for name in self.sampler.sources}

    def score(self, other: Restore | None = None) -> float:
        weights = {name: source.weight for name, source in self.sampler.sources.items()}
        return sum(self._psnr(name, other or self.network) * each for name, each in weights.items()) / sum(
            weights.values()
        )

    @torch.no_grad()
    def examples(self, before: Restore | None = None) -> dict[str, Tensor]:
        sources = self.sampler.sources
        inputs, targets = self.sampler.validation(max(sources, key=lambda name: sources[name].weight), as_they_are=True)
        varied = targets.flatten(1).std(dim=1).argsort(descending=True)[:: max(1, len(inputs) // 6)][:3]
        inputs, targets = inputs[varied], targets[varied]
        shown = {"Input": inputs} | ({"Before": before(inputs)} if before else {}) | {"After": self.network(inputs)}
        return shown if torch.equal(inputs, targets) else shown | {"Target": targets}


class Supervised(PixelLoss):
    kind: Literal["supervised"] = "supervised"
    target: Literal["unmasked", "masked"] = "unmasked"

    def start(self, context: Context) -> Objective:
        return Regression(self, context, self.target)


class Noise2Noise(PixelLoss):
    kind: Literal["noise2noise"] = "noise2noise"
    loss: Literal["log-mse", "mse", "sse", "l1"] = "mse"
    averaged: int = Field(1, ge=1)  # the target is the mean of up to this many other captures

    def start(self, context: Context) -> Objective:
        objective = Regression(self, context, "other-noisy")
        objective.sampler.averaged = self.averaged
        return objective


class Transplant(PixelLoss):
    """Learns the stripes and clumps that a `teacher` has not met, from single noisy images.

    A crop's own are filtered out, and the teacher denoises the rest for the target; the input gets fresh ones.
    """

    kind: Literal["transplant"] = "transplant"
    teacher: str

    def start(self, context: Context) -> Objective:
        objective = Regression(self, context, "transplanted-noisy")
        teacher = find_network(self.teacher, {}).image_network().to(context.device).eval().requires_grad_(False)
        if (teacher.scale, teacher.channels) != (1, context.network_as(Network).channels):
            raise RebandError(f"the teacher '{self.teacher}' must have scale 1 and the network's channels")
        objective.sampler.teacher = teacher
        return objective
