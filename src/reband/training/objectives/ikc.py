"""IKC's two stages: the upscaler on true kernels, then the predictor and the corrector around it."""

from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch.nn import functional

from reband.degrade import Chain
from reband.errors import RebandError
from reband.networks import IKC
from reband.networks.ikc import KERNEL_SIDE
from reband.schema import Schema
from reband.training.context import Context
from reband.training.objectives.base import Objective, PixelLoss
from reband.training.objectives.regression import Regression


class IkcEnlarger(PixelLoss):
    kind: Literal["ikc-enlarger"] = "ikc-enlarger"
    loss: Literal["log-mse", "mse", "sse", "l1"] = "l1"
    basis_kernels: int = Field(30_000, ge=2)

    def start(self, context: Context) -> Objective:
        return _Enlarging(self, context)


class IkcEstimators(Schema):
    kind: Literal["ikc-estimators"] = "ikc-estimators"

    def start(self, context: Context) -> Objective:
        return _Estimating(context)


class _WithKernels(Regression):
    def __init__(self, loss: PixelLoss, context: Context) -> None:
        super().__init__(loss, context, "unmasked")
        self.ikc = context.network_as(IKC)
        self.sampler.kernel_side = KERNEL_SIDE
        for name, source in self.sampler.sources.items():
            if context.splits[source.dataset].paired or not Chain(steps=source.degrade).blurs().steps:
                raise RebandError(f"source '{name}': IKC needs clean images and a blur, whose kernels it learns")


class _Enlarging(_WithKernels):
    def __init__(self, settings: IkcEnlarger, context: Context) -> None:
        super().__init__(settings, context)
        self.basis_kernels, self.learner = settings.basis_kernels, context.learner(self.ikc.enlarger)
        self.optimisers = self.learner.optimisers

    def begin(self) -> None:
        if not self.ikc.basis.any():  # a trained upscaler keeps the basis that its codes are in
            rng, sources = np.random.default_rng(0), self.sampler.sources.values()
            count = -(-self.basis_kernels // len(sources))
            kernels = [Chain(steps=source.degrade).blur_kernels(count, KERNEL_SIDE, rng) for source in sources]
            self.ikc.fit_basis(torch.from_numpy(np.concatenate(kernels)))

    def step(self, step: int, rng: np.random.Generator) -> float:
        inputs, targets, kernels = self.sampler.batch(rng)
        return self.learner.step_optimizer(self.loss.of(self.ikc.enlarger(inputs, self.ikc.encode(kernels)) - targets))


class _Estimating(_WithKernels):
    def __init__(self, context: Context) -> None:
        super().__init__(PixelLoss(), context)
        self.predicting, self.correcting = context.learner(self.ikc.predictor), context.learner(self.ikc.corrector)
        self.optimisers = self.predicting.optimisers + self.correcting.optimisers

    def step(self, step: int, rng: np.random.Generator) -> float:
        inputs, _, kernels = self.sampler.batch(rng)
        truth, code = self.ikc.encode(kernels), self.ikc.predictor(inputs)
        losses = [self.predicting.step_optimizer(functional.mse_loss(code, truth))]
        for _ in range(self.ikc.corrections):
            with torch.no_grad():
                enlarged = self.ikc.enlarger(inputs, code)
            code = self.ikc.corrector(enlarged, code.detach())
            losses.append(self.correcting.step_optimizer(functional.mse_loss(code, truth)))
        return sum(losses) / len(losses)
