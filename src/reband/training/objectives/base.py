"""An objective owns its samples, losses and optimisers, so that the loop knows nothing of them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from reband.schema import Schema
from reband.training.optimisers import Learner

Restore = Callable[[Tensor], Tensor]


class Objective(ABC):
    def __init__(self, learners: list[Learner], helper: nn.Module | None = None) -> None:
        self.optimisers = [optimiser for learner in learners for optimiser in learner.optimisers]
        self.helper = helper or nn.Module()  # such as a discriminator: checkpointed, but no part of the model

    def begin(self) -> None:  # noqa: B027
        """Called when the stage's turn comes, with the networks of the earlier ones trained."""

    @abstractmethod
    def step(self, step: int, rng: np.random.Generator) -> float:
        """Take one optimisation step and return the loss."""

    def scores(self) -> dict[str, float]:
        """PSNR on each source's held-out crops."""
        return {}

    def score(self, other: Restore | None = None) -> float:
        """PSNR over all sources, by their weights: of the network, or of another in its place."""
        return math.nan

    def examples(self, before: Restore | None = None) -> dict[str, Tensor]:
        """A few held-out crops by their titles: the input, and what became of it."""
        return {}


class PixelLoss(Schema):
    """`sse` is each sample's summed squared error."""

    loss: Literal["log-mse", "mse", "sse", "l1"] = "log-mse"
    weight: float = Field(1, gt=0)
    error_floor: float = Field(1e-4, gt=0)  # log-mse stops caring about a sample below this MSE

    def of(self, errors: Tensor) -> Tensor:
        if self.loss == "l1":
            return self.weight * errors.abs().mean()
        each = errors.square().mean(dim=tuple(range(1, errors.ndim)))
        if self.loss == "log-mse":  # PSNR's own weighting: a gain on a nearly clean sample counts as much as any
            each = torch.log(each + self.error_floor)
        return self.weight * each.mean() * (errors[0].numel() if self.loss == "sse" else 1)
