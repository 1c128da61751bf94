"""Deriving an int8 model from a Swift network: simulated grids, their ranges, and careful rounding."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from reband.training.export.tracing import Operation

WEIGHT_STEPS = 63  # 7 bits, as AVX2's pairwise sums would saturate with 8
TAIL = 5e-4  # cutting off this share at each end buys finer steps for the rest
MOST_POSITIONS = 20_000
INPUT_GRID = (1 / 255, 128)  # holds 8-bit pixels exactly, once they are centred on this zero


@dataclass(frozen=True)
class QuantizationParams:
    """The values of an 8-bit tensor are (q - zero) * step."""

    step: float
    zero: int

    @classmethod
    def spanning(cls, low: float, high: float) -> "QuantizationParams":
        step = max(max(high, 0) - min(low, 0), 1e-6) / 255
        return cls(step, round(-min(low, 0) / step))


class _OnGrid(torch.autograd.Function):
    """Clips and rounds, with the gradients of learned step size quantisation (Esser et al., 2020)."""

    @staticmethod
    def forward(context: Any, value: Tensor, ends: Tensor) -> Tensor:
        grid = QuantizationParams.spanning(*ends.tolist())
        result = (value / grid.step).round_().clamp_(-grid.zero, 255 - grid.zero).mul_(grid.step)
        context.error, context.step = result - value, grid.step
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        # Signs of what was clipped: 1 at the low end, -1 at the high one.
        clipped = (context.error * (1.99 / context.step)).trunc_().clamp_(-1, 1)
        outside = gradient * clipped.abs()
        inside = gradient - outside
        both, difference = outside.sum(), (gradient * clipped).sum()
        widening = (inside * context.error).sum() / (255 * context.step)
        return inside, torch.stack([(both + difference) / 2 - widening, (both - difference) / 2 + widening])


def simulate(operations: list[Operation], centred: Tensor, ranges: Tensor | None = None) -> list[Tensor]:
    """Every operation's result: exact, or on the grids between the (low, high) `ranges`."""
    values: list[Tensor] = []
    for number, operation in enumerate(operations):
        inputs = [values[each] for each in operation.inputs]
        match operation.kind:
            case "input":
                value = centred
            case "conv":
                value = functional.conv2d(
                    inputs[0], operation.weight, operation.bias, operation.stride, operation.padding
                )
                if ranges is None and operation.limits[0] is not None:  # else the grid's ends are the activation
                    value = value.clamp(*operation.limits)
            case "add":
                value = inputs[0] + inputs[1]
            case "mul":
                value = inputs[0] * inputs[1]
            case "shuffle":
                value = functional.pixel_shuffle(inputs[0], operation.stride)
        values.append(
            value if ranges is None or operation.kind in ("input", "shuffle") else _OnGrid.apply(value, ranges[number])
        )
    return values


@torch.no_grad()
def calibrate(operations: list[Operation], centred: Tensor) -> Tensor:
    """For each operation, the low and the high end of all but the rarest of its values."""
    ranges = []
    for operation, value in zip(operations, simulate(operations, centred), strict=True):
        flat, count = value.flatten(), 1 + int(TAIL * value.numel())
        low, high = (flat.topk(count, largest=largest).values[-1].item() for largest in (False, True))
        fixed_low, fixed_high = operation.limits
        ranges.append((min(low, 0) if fixed_low is None else fixed_low, fixed_high or max(high, 0)))
    return torch.tensor(ranges)


def grids_of(operations: list[Operation], ranges: Tensor) -> list[QuantizationParams]:
    grids = [QuantizationParams(*INPUT_GRID)]
    for operation, ends in zip(operations[1:], ranges[1:].tolist(), strict=True):
        grids.append(grids[operation.inputs[0]] if operation.kind == "shuffle" else QuantizationParams.spanning(*ends))
    return grids


@torch.no_grad()
def round_weights(operations: list[Operation], centred: Tensor, chosen: list[Operation]) -> None:
    """Round tap by tap, letting the later taps make up for each error, as far as their inputs are alike (GPTQ)."""
    values = simulate(operations, centred)
    for operation in chosen:
        side, exact = operation.weight.shape[-1], operation.weight.flatten(1).double()
        taps = functional.unfold(values[operation.inputs[0]], side, padding=operation.padding, stride=operation.stride)
        taps = taps.mT.flatten(0, 1)[:: 1 + taps[:, 0].numel() // MOST_POSITIONS]
        covariance = torch.cov(taps.T).double()
        covariance.diagonal().add_(1e-4 * covariance.diagonal().mean() + 1e-12)
        feedback = torch.linalg.cholesky(torch.linalg.inv(covariance), upper=True)
        weight, steps = exact.clone(), exact.abs().amax(dim=1).clamp(min=1e-8) / (WEIGHT_STEPS - 2)
        for tap, row in enumerate(feedback):
            rounded = (weight[:, tap] / steps).round().clamp(-WEIGHT_STEPS, WEIGHT_STEPS) * steps
            weight -= (weight[:, tap] - rounded)[:, None] * row / row[tap]
        operation.bias += (exact - weight).float() @ taps.mean(dim=0)
        operation.weight.copy_(weight.reshape(operation.weight.shape))
        operation.steps = steps.float()
