"""Checkpoints: one safetensors file, pure data, replaced atomically.

Every step draws from a generator seeded by its own number, so there is no random state to store.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from reband.errors import RebandError
from reband.io.atomic import atomic_write
from reband.models import Architecture
from reband.training.objectives import Objective
from reband.training.recipe import Recipe
from reband.training.stage_progress import StageProgress
from reband.training.weights import NetworkWithConfig, build

FORMAT = 1


@dataclass(frozen=True)
class Checkpoint:
    recipe: dict[str, Any]
    architectures: list[dict[str, Any]]  # of the stages so far, the last of which is the current one
    step: int  # steps finished in that stage
    tensors: dict[str, Tensor]
    elapsed: float = 0  # seconds, in that stage
    steps_before: int = 0  # in the earlier ones
    curve: list[tuple[int, float]] = field(default_factory=list)
    data: str = ""  # a digest of the images

    @classmethod
    def of(
        cls,
        recipe: Recipe,
        networks: list[NetworkWithConfig],
        objective: Objective,
        clock: StageProgress,
        steps_before: int,
        curve: list[tuple[int, float]],
    ) -> Self:
        modules = {f"network{index}": built.module for index, built in enumerate(networks)}
        tensors = nn.ModuleDict(modules | {"helper": objective.helper}).state_dict()
        for index, optimiser in enumerate(objective.optimisers):
            for number, state in optimiser.state_dict()["state"].items():
                tensors |= {f"optimiser{index}.{number}.{name}": value for name, value in state.items()}
        architectures = [built.architecture.model_dump(mode="json") for built in networks]
        tensors = {name: each.cpu().contiguous() for name, each in tensors.items()}
        return cls(recipe.as_data(), architectures, clock.step, tensors, clock.elapsed, steps_before, curve)

    @property
    def stage(self) -> int:
        return len(self.architectures) - 1

    @classmethod
    def load(cls, path: Path) -> Self:
        if not path.is_file():
            raise RebandError(f"{path}: no such checkpoint")
        try:
            with safe_open(path, "pt") as file:
                header = json.loads((file.metadata() or {})["reband"])
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (SafetensorError, KeyError):
            raise RebandError(f"{path}: not a reband checkpoint, or a damaged one") from None
        if header["format"] > FORMAT:
            raise RebandError(f"{path}: written by a newer reband; upgrade to resume it")
        return cls(**{key: value for key, value in header.items() if key != "format"}, tensors=tensors)

    def save(self, path: Path) -> None:
        """Unless a weight is no longer finite: the state that is already there is then the last good one."""
        if not all(each.isfinite().all() for each in self.tensors.values()):
            return
        header = {"format": FORMAT} | {key: value for key, value in vars(self).items() if key != "tensors"}
        with atomic_write(path, overwrite=True) as file:
            file.write(save(self.tensors, {"reband": json.dumps(header)}))

    def network(self, stage: int) -> NetworkWithConfig:
        built = build(Architecture.model_validate(self.architectures[stage]))
        built.module.load_state_dict(self._under(f"network{stage}."))
        return built

    def restore(self, objective: Objective) -> None:
        objective.helper.load_state_dict(self._under("helper."))
        for index, optimiser in enumerate(objective.optimisers):
            state: dict[int, dict[str, Tensor]] = {}
            for key, value in self._under(f"optimiser{index}.").items():
                number, name = key.split(".")
                state.setdefault(int(number), {})[name] = value
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state})

    def _under(self, prefix: str) -> dict[str, Tensor]:
        return {name.removeprefix(prefix): value for name, value in self.tensors.items() if name.startswith(prefix)}
