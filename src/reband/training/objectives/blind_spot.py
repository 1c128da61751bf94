"""Learning from single noisy images, by predicting pixels that are hidden from the network."""

from abc import abstractmethod
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from reband.errors import RebandError
from reband.ops.arrays import as_array_like, to_device_of
from reband.training.context import Context
from reband.training.objectives.base import Objective, PixelLoss, Restore
from reband.training.objectives.regression import Regression

NEIGHBOUR_WEIGHTS = np.array([[1, 2, 1], [2, 0, 2], [1, 2, 1]]) / 12


class BlindSpotMasking(PixelLoss):
    loss: Literal["log-mse", "mse", "sse", "l1"] = "mse"

    @abstractmethod
    def hide(self, images: Tensor, step: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """The images with some pixels replaced, and an (H, W) mask of those pixels."""

    def start(self, context: Context) -> Objective:
        return BlindSpot(self, context)


class Noise2Self(BlindSpotMasking):
    """Hides every third pixel of every third row, in each of the nine phases in turn."""

    kind: Literal["noise2self"] = "noise2self"
    replacement: Literal["noise", "zeros", "neighbours"] = "noise"

    def hide(self, images: Tensor, step: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        hidden = torch.zeros(images.shape[2:], dtype=torch.bool, device=images.device)
        hidden[step % 3 :: 3, step // 3 % 3 :: 3] = True
        if self.replacement == "neighbours":
            planes = functional.pad(images, [1] * 4, mode="reflect").flatten(0, 1)[:, None]
            others = functional.conv2d(planes, as_array_like(NEIGHBOUR_WEIGHTS, images)[None, None]).reshape(
                images.shape
            )
        else:
            others = as_array_like(rng.random(tuple(images.shape)) if self.replacement == "noise" else 0, images)
        return torch.where(hidden, others, images), hidden


class Noise2Void(BlindSpotMasking):
    """Hides one random pixel in each cell of a grid, behind another from within `radius`."""

    kind: Literal["noise2void"] = "noise2void"
    share: float = Field(0.002, gt=0, le=0.25)
    radius: int = Field(5, ge=1)

    def hide(self, images: Tensor, step: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        size, cell = np.array(images.shape[2:])[:, None], round(self.share**-0.5)
        counts = np.maximum(1, np.round(size / cell)).astype(int)
        cells = np.indices(tuple(counts.ravel())).reshape(2, -1)
        indices = rng.integers(cells * size // counts, (cells + 1) * size // counts)
        hidden, donors = np.zeros(images.shape[2:], bool), indices
        hidden[*indices] = True
        while (unusable := hidden[*donors]).any():  # a hidden donor would show its value after all
            drawn = rng.integers(np.maximum(indices - self.radius, 0), np.minimum(indices + self.radius + 1, size))
            donors = np.where(unusable, drawn, donors)
        result = images.clone()
        result[..., *to_device_of(indices, images)] = images[..., *to_device_of(donors, images)]
        return result, to_device_of(hidden, images)


class BlindSpot(Regression):
    def __init__(self, hiding: BlindSpotMasking, context: Context) -> None:
        super().__init__(hiding, context, "same-noisy")
        self.hiding = hiding
        if min(self.sampler.crop_at(0), self.sampler.crop_at(1)) < 8:
            raise RebandError("hiding pixels needs a crop of at least 8")

    def step(self, step: int, rng: np.random.Generator) -> float:
        inputs, targets, _ = self.sampler.batch(rng)
        return self.learner.step_optimizer(self.loss.of(self._hidden_errors(self.network, inputs, targets, step, rng)))

    def validation_errors(self, restore: Restore, inputs: Tensor, targets: Tensor) -> Tensor:
        if torch.equal(inputs, targets):  # no clean image and no second capture
            return self._hidden_errors(restore, inputs, targets, 0, np.random.default_rng(0))
        return super().validation_errors(restore, inputs, targets)

    def _hidden_errors(
        self, restore: Restore, inputs: Tensor, targets: Tensor, step: int, rng: np.random.Generator
    ) -> Tensor:
        inputs, hidden = self.hiding.hide(inputs, step, rng)
        return (restore(inputs) - targets)[..., hidden]
