"""Networks from their descriptions, and weights from model files, earlier stages and state dicts."""

import inspect
import pickle
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import torch
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor, nn

from reband.errors import RebandError
from reband.models import Architecture, load_model
from reband.networks import ARCHITECTURES, Network
from reband.networks.compositions import Composition
from reband.networks.swift import Swift
from reband.schema import describe_validation_error
from reband.training.config import StageConfig

PARTS = ("denoiser", "enlarger")  # arguments that are networks: described, or named by a stage or a model


@dataclass(frozen=True)
class NetworkWithConfig:
    module: nn.Module
    architecture: Architecture  # with every default and part spelt out, so that it outlives changes to them

    def image_network(self) -> Network:
        if not isinstance(self.module, Network):
            raise RebandError(f"a '{self.architecture.name}' restores no images, so it cannot become a model")
        return self.module


def build(architecture: Architecture, earlier: dict[str, NetworkWithConfig] | None = None) -> NetworkWithConfig:
    """A network with fresh weights."""
    name = architecture.name
    if name not in ARCHITECTURES:
        raise RebandError(f"unknown network '{name}'; choose from {', '.join(ARCHITECTURES)}")
    try:
        bound = inspect.signature(ARCHITECTURES[name]).bind(**architecture.arguments)
        bound.apply_defaults()
        parts = {key: _build_part(value, earlier or {}) for key, value in bound.arguments.items() if key in PARTS}
        _check_numbers({key: value for key, value in bound.arguments.items() if key not in PARTS})
        module = ARCHITECTURES[name](**bound.arguments | {key: part.module for key, part in parts.items()})
    except (TypeError, ValueError) as error:
        cause = describe_validation_error(error) if isinstance(error, ValidationError) else error
        raise RebandError(f"bad arguments for network '{name}': {cause}") from None
    if isinstance(module, Network) and architecture.value_range:
        module.value_range = architecture.value_range
    module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    arguments = bound.arguments | {key: part.architecture.model_dump(mode="json") for key, part in parts.items()}
    return NetworkWithConfig(module, architecture.model_copy(update={"arguments": arguments}))


def _build_part(part: Any, earlier: dict[str, NetworkWithConfig]) -> NetworkWithConfig:
    return build(
        find_network(part, earlier).architecture if isinstance(part, str) else Architecture.model_validate(part)
    )


def _check_numbers(arguments: dict[str, Any]) -> None:
    for name, value in arguments.items():
        numbers = value if isinstance(value, list | tuple) else [value]
        if not isinstance(value, bool) and not (numbers and all(isinstance(n, int) and n > 0 for n in numbers)):
            raise ValueError(f"{name} must be a whole number above 0")
    if arguments.get("channels", 1) not in (1, 3):
        raise ValueError("channels must be 1 or 3")


def find_network(name: str | Path, earlier: dict[str, NetworkWithConfig]) -> NetworkWithConfig:
    """An earlier stage's network, or that of a model file, whose initialisers are named as its state dict."""
    if name in earlier:
        return earlier[str(name)]
    model = load_model(name)
    if model.card.precision == "int8":
        raise RebandError(f"{name}: an int8 model cannot be trained; name the model that it was derived from")
    built = build(model.card.architecture)
    stored = {tensor.name: tensor for tensor in onnx.load_from_string(model.path.read_bytes()).graph.initializer}
    built.module.load_state_dict(
        {key: torch.tensor(onnx.numpy_helper.to_array(stored[key])) for key in built.module.state_dict()}
    )
    return built


def load_network(name_or_file: str | Path) -> Network:
    """The PyTorch module of a model file, in evaluation mode."""
    return find_network(name_or_file, {}).image_network().eval()


def with_inherited_range(
    stage: StageConfig,
    built: NetworkWithConfig,
    earlier: dict[str, NetworkWithConfig],
    previous: NetworkWithConfig | None,
) -> NetworkWithConfig:
    """Weights are right only for the input range that they learnt."""
    source = find_network(stage.start_from, earlier) if stage.start_from else previous
    if source is None or stage.network.value_range or source.architecture.name != stage.network.name:
        return built
    if not source.architecture.value_range:
        return built
    return build(built.architecture.model_copy(update={"value_range": source.architecture.value_range}))


def inherit(
    stage: StageConfig,
    objective_kind: str,
    built: NetworkWithConfig,
    earlier: dict[str, NetworkWithConfig],
    previous: NetworkWithConfig | None,
) -> None:
    """Give a stage's network the weights that it starts from: its parts' own, then those of a whole network."""
    copied: set[str] = set()
    for key, part in stage.network.arguments.items():
        if key in PARTS and isinstance(part, str):
            names = copy_matching(find_network(part, earlier).module, built.module.get_submodule(key))
            copied |= {f"{key}.{name}" for name in names}
    source = find_network(stage.start_from, earlier) if stage.start_from else previous
    if source and (stage.start_from or not copied or source.architecture == built.architecture):
        names = copy_matching(source.module, built.module)
        if stage.start_from and not any(
            weight.requires_grad and name in names for name, weight in built.module.named_parameters()
        ):
            raise RebandError(f"start_from: no layer of '{stage.start_from}' fits the network '{stage.network.name}'")
        copied |= names
    fixed = "denoiser" if isinstance(built.module, Composition) else None
    fixed = "enlarger" if objective_kind == "ikc-estimators" else fixed
    if any(name.startswith(f"{fixed}.") and name not in copied for name in built.module.state_dict()):
        raise RebandError(
            f"the {fixed} stays fixed here, so it needs weights: from a model or an earlier stage of its size"
        )


@torch.no_grad()
def copy_matching(source: nn.Module, target: nn.Module) -> set[str]:
    """Copy the layers whose names and shapes agree, so that one scale or colour kind can start another."""
    if isinstance(source, Swift) and isinstance(target, Swift) and (grown := target.grow_from(source)):
        return grown
    offered, expected = source.state_dict(), target.state_dict()
    unfit = {
        _layer(name) for name, value in expected.items() if name not in offered or offered[name].shape != value.shape
    }
    copied = {name for name in expected if _layer(name) not in unfit}
    for name in copied:
        expected[name].copy_(offered[name])
    return copied


def _layer(name: str) -> str:
    return name.rpartition(".")[0]


def read_state_dict(path: Path) -> dict[str, Tensor]:
    """The tensors of a safetensors or PyTorch file, out of the wrappers that training scripts add."""
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    try:
        state = load(path.read_bytes()) if is_safetensors else torch.load(path, "cpu", weights_only=True)
    except (
        SafetensorError,
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        struct.error,
        KeyError,
        IndexError,
        ValueError,
    ):
        raise RebandError(f"{path}: damaged, or holds more than weights (such files can run code)") from None
    for wrapper in ("params_ema", "params", "state_dict", "model_state_dict", "model"):
        if isinstance(state, dict) and isinstance(state.get(wrapper), dict):
            state = state[wrapper]
    if not isinstance(state, dict) or not all(isinstance(value, Tensor) for value in state.values()):
        raise RebandError(f"{path}: not a dictionary of weights")
    return {str(name).removeprefix("module."): value for name, value in state.items()}
