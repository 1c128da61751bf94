"""Stochastic Frequency Masking as a transform that owns its random state."""

import os
import sys

import numpy as np
from pydantic import ValidationError

from reband.errors import RebandError
from reband.frequency.masks import Masking, Mode
from reband.ops.arrays import Array, apply_to_batch
from reband.schema import describe_validation_error


class SFM:
    """Zero a random band of DCT coefficients in a share `rate` of the samples.

    Takes (N, C, H, W) or (C, H, W) floats, NumPy or torch, and returns a new array of the same kind.
    """

    def __init__(
        self,
        mode: Mode = "central",
        rate: float = 0.5,
        seed: int | None = None,
        *,
        centre: float | None = None,
        width: float | None = None,
    ) -> None:
        try:
            self.masking = Masking(mode=mode, rate=rate, centre=centre, width=width)
        except ValidationError as error:
            raise RebandError(describe_validation_error(error)) from None
        self.seed = seed
        self._rng = np.random.default_rng(seed)
        self._owner = (os.getpid(), _worker_seed())

    def __call__(self, images: Array, *, channel_axis: int | None = None) -> Array:
        return apply_to_batch(lambda batch: self.masking.apply(batch, self._generator()), images, channel_axis)

    def __repr__(self) -> str:
        return f"SFM({self.masking.__repr_str__(', ')}, seed={self.seed})"  # type: ignore[misc]

    def _generator(self) -> np.random.Generator:
        """Each DataLoader worker gets a copy of this object every epoch; copies must not repeat each other."""
        owner = (os.getpid(), worker := _worker_seed())
        if owner != self._owner:
            self._owner = owner
            if self.seed is None:
                self._rng = np.random.default_rng()
            elif worker is not None:
                self._rng = np.random.default_rng([self.seed, worker])
        return self._rng


def _worker_seed() -> int | None:
    """PyTorch's seed for this worker and epoch, found without importing PyTorch."""
    data = sys.modules.get("torch.utils.data")
    worker = data.get_worker_info() if data else None
    return int(worker.seed) if worker else None
