"""Optimisers and learning-rate schedules, as recipes name them."""

import math
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import nn

from reband.schema import Schema
from reband.training.devices import average_over_processes
from reband.training.muon import Muon as MuonOptimizer

Share = Annotated[float, Field(ge=0, lt=1)]


def _trainable(module: nn.Module) -> list[nn.Parameter]:
    return [weight for weight in module.parameters() if weight.requires_grad]


class Muon(Schema):
    """Muon on the convolution kernels, and Adam at `other_rate` on the rest."""

    kind: Literal["muon"] = "muon"
    rate: float = Field(0.012, gt=0)
    other_rate: float = Field(0.002, gt=0)
    weight_decay: float = Field(0.02, ge=0)
    gradient_limit: float | None = Field(5, gt=0)

    def build(self, module: nn.Module) -> list[torch.optim.Optimizer]:
        kernels, rest = (
            [each for each in _trainable(module) if (each.ndim == 4) is expected] for expected in (True, False)
        )
        others = [torch.optim.Adam(rest, self.other_rate, betas=(0.9, 0.99), fused=True)] if rest else []
        return [MuonOptimizer(kernels, self.rate, self.weight_decay), *others]


class Adam(Schema):
    kind: Literal["adam"] = "adam"
    rate: float = Field(1e-4, gt=0)
    betas: tuple[Share, Share] = (0.9, 0.999)
    weight_decay: float = Field(0, ge=0)  # added to the gradient of all but the biases
    gradient_limit: float | None = Field(None, gt=0)

    def build(self, module: nn.Module) -> list[torch.optim.Optimizer]:
        groups: dict[float, list[nn.Parameter]] = {}
        for name, weight in module.named_parameters():
            if weight.requires_grad:
                groups.setdefault(0 if name.endswith("bias") else self.weight_decay, []).append(weight)
        return [torch.optim.Adam(each, self.rate, self.betas, weight_decay=decay) for decay, each in groups.items()]


class RmsProp(Schema):
    kind: Literal["rmsprop"] = "rmsprop"
    rate: float = Field(5e-5, gt=0)
    gradient_limit: float | None = Field(None, gt=0)

    def build(self, module: nn.Module) -> list[torch.optim.Optimizer]:
        return [torch.optim.RMSprop(_trainable(module), self.rate)]


Optimiser = Annotated[Muon | Adam | RmsProp, Field(discriminator="kind")]


class Learner:
    """A module and the optimisers that move it."""

    def __init__(self, module: nn.Module, settings: Optimiser) -> None:
        self.weights, self.limit = _trainable(module), settings.gradient_limit
        self.optimisers = settings.build(module)

    def step_optimizer(self, loss: torch.Tensor) -> float:
        for weight in self.weights:
            weight.grad = None
        loss.backward(inputs=self.weights)
        average_over_processes(weight.grad for weight in self.weights if weight.grad is not None)
        if self.limit:
            nn.utils.clip_grad_norm_(self.weights, self.limit)
        for optimiser in self.optimisers:
            optimiser.step()
        return loss.item()


# Schedules speak of shares of a stage, so that they fit any number of steps.


class Linear(Schema):
    """A short warm-up, then a straight line to zero."""

    kind: Literal["linear"] = "linear"
    warm_up: int = Field(50, ge=0)

    def factor(self, step: int, steps: float) -> float:
        return min(1, (step + 1) / (self.warm_up + 1)) * (1 - step / steps)


class Drops(Schema):
    kind: Literal["drops"] = "drops"
    at: list[Share] = []
    by: float = Field(10, ge=1)

    def factor(self, step: int, steps: float) -> float:
        return self.by ** -sum(step >= share * steps for share in self.at)


class Exponential(Schema):
    kind: Literal["exponential"] = "exponential"
    final: float = Field(gt=0, le=1)

    def factor(self, step: int, steps: float) -> float:
        return self.final ** (step / steps)


class OneCycle(Schema):
    """Up from a tenth in a straight line, then down a cosine to a hundred-thousandth."""

    kind: Literal["one-cycle"] = "one-cycle"
    peak_at: Share = 0.3

    def factor(self, step: int, steps: float) -> float:
        if (progress := step / steps) < self.peak_at:
            return 0.1 + 0.9 * progress / self.peak_at
        return 1e-5 + (1 - 1e-5) * (1 + math.cos(math.pi * (progress - self.peak_at) / (1 - self.peak_at))) / 2


Schedule = Annotated[Linear | Drops | Exponential | OneCycle, Field(discriminator="kind")]
