"""What a running stage gives its samplers and its objective."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import torch
from torch import nn

from reband.errors import RebandError
from reband.training.config import StageConfig
from reband.training.data.examples import Split
from reband.training.optimisers import Learner
from reband.training.stage_progress import StageProgress

CPU = torch.device("cpu")

Module = TypeVar("Module", bound=nn.Module)


@dataclass(frozen=True)
class Context:
    stage: StageConfig
    network: nn.Module
    splits: dict[str, Split]
    normalise: bool
    earlier: "dict[str, Context]"  # the named stages before this one
    clock: StageProgress
    device: torch.device = CPU
    cache_directory: Path | None = None  # for what a resumed run should not compute again
    objective_settings: object = None

    def network_as(self, kind: type[Module]) -> Module:
        if not isinstance(self.network, kind):
            raise RebandError(
                f"this stage's objective cannot train a '{self.stage.network.name}'; it needs a {kind.__name__}"
            )
        return self.network

    def learner(self, module: nn.Module) -> Learner:
        if not any(weight.requires_grad for weight in module.parameters()):
            raise RebandError(f"network '{self.stage.network.name}' has no weights to train")
        return Learner(module.to(self.device), self.stage.optimiser)
