"""A run of a Swift network, recorded as the few operations that have int8 forms."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


@dataclass
class Operation:
    kind: Literal["input", "conv", "add", "mul", "shuffle"]
    inputs: list[int] = field(default_factory=list)  # the numbers of earlier operations
    weight: Tensor = field(default_factory=lambda: torch.empty(0))
    bias: Tensor = field(default_factory=lambda: torch.empty(0))
    stride: int = 1  # or the shuffle's factor
    padding: int = 0
    limits: tuple[float | None, float | None] = (None, None)  # the activation after a convolution
    steps: Tensor = field(default_factory=lambda: torch.empty(0))  # of each kernel, once it is rounded


class _Recorder(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.operations = [Operation("input")]
        self._numbers: dict[int, tuple[int, Tensor]] = {}  # holding a tensor keeps its id its own

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name, options = function.__name__.strip("_"), kwargs or {}
        inputs = [self._numbers[id(each)][0] for each in args[:2] if id(each) in self._numbers]
        result = function(*args, **options)
        if name == "conv2d":
            given = dict(zip(("stride", "padding"), args[3:], strict=False)) | options
            stride, padding = (int(torch.tensor(given.get(*key)).max()) for key in (("stride", 1), ("padding", 0)))
            self.operations.append(Operation("conv", inputs or [0], args[1].clone(), args[2].clone(), stride, padding))
        elif name in ("add", "mul") and len(inputs) == 2:
            self.operations.append(Operation("add" if name == "add" else "mul", inputs))
        elif name == "pixel_shuffle":
            self.operations.append(Operation("shuffle", inputs, stride=args[1]))
        else:
            if name in ("relu", "hardtanh"):
                self.operations[inputs[0]].limits = (0, None) if name == "relu" else args[1:3]
            return result
        self._numbers[id(result)] = (len(self.operations) - 1, result)
        return result


@torch.no_grad()
def record(network: torch.nn.Module, example: Tensor) -> list[Operation]:
    """From the centred input to the detail that is added to it."""
    with _Recorder() as recorder:
        network(example)
    return recorder.operations
