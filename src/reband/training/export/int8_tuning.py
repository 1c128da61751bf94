"""Training a finished network to give its own results on 8-bit grids."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from reband.networks import Network
from reband.training.export.int8_gains import ChannelGains
from reband.training.export.quantization import (
    INPUT_GRID,
    QuantizationParams,
    calibrate,
    grids_of,
    round_weights,
    simulate,
)
from reband.training.export.tracing import Operation, record
from reband.training.muon import Muon
from reband.training.objectives.sampler import Sampler

CENTRE = INPUT_GRID[0] * INPUT_GRID[1]
CALIBRATION_BATCHES = 32
KERNEL_RATE, BIAS_RATE, RANGE_RATE, GAIN_RATE = 1e-3, 2e-4, 0.02, 0.02
ROUNDED_AT = (0.7, 0.8, 0.9)  # a third of the layers each time, so that the later ones can make up for it

Progress = Callable[[float], None]  # told the steps that are done


def tuned_operations(
    network: Network, sampler: Sampler, steps: int, progress: Progress
) -> tuple[list[Operation], list[QuantizationParams], Tensor | None]:
    """With the kernel that smooths a colour denoiser's result."""
    rng = np.random.default_rng(0)
    sample = torch.cat([sampler.batch(rng).inputs for _ in range(CALIBRATION_BATCHES)]).clamp(0, 1) - CENTRE
    operations = record(network, sample[:1])
    operations[1].bias += operations[1].weight.sum(dim=(1, 2, 3)) * (CENTRE - 0.5)
    convs, start = [each for each in operations if each.kind == "conv"], calibrate(operations, sample)
    widenings = torch.zeros_like(start, requires_grad=True)  # logarithms
    free = torch.tensor([[limit is None for limit in each.limits] for each in operations])
    gains = ChannelGains(operations)
    amounts = torch.tensor([0.0, 0.0], requires_grad=True)
    optimisers = [
        Muon([each.weight.requires_grad_() for each in convs], KERNEL_RATE, weight_decay=0),
        torch.optim.Adam([each.bias.requires_grad_() for each in convs], BIAS_RATE),
        torch.optim.Adam([widenings, amounts], RANGE_RATE),
        torch.optim.Adam(gains.logarithms.values(), GAIN_RATE),
    ]
    for step in range(steps + 1):
        due = len(convs) * sum(step >= share * steps for share in ROUNDED_AT) // len(ROUNDED_AT)
        if chosen := [each for each in convs[:due] if each.weight.requires_grad]:
            gains.fold_into(operations)
            round_weights(operations, sample, chosen)
            for each in chosen:
                each.weight.requires_grad_(False)
        if step == steps:
            break
        inputs, targets, _ = sampler.batch(rng)
        ranges = start * (widenings * free).exp()
        smoothing = _smoothing(network, amounts)
        _loss(network, gains.applied(operations), ranges, smoothing, inputs.clamp(0, 1), targets).backward()
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] * (1 - step / steps)
            optimiser.step()
            optimiser.zero_grad()
        progress(step + 1)
    for each in convs:
        each.bias.requires_grad_(False)
    grids = grids_of(operations, start * (widenings * free).exp())
    return operations, grids, _smoothing(network, amounts.detach()) if steps else None


def _smoothing(network: Network, amounts: Tensor) -> Tensor | None:
    """Rounding errors are as strong in fine colour as anywhere, where an image has least. The layers learn to
    sharpen what this blurs: the colour and the brightness, each by its amount.
    """
    if network.channels == 1 or network.scale > 1:
        return None
    taps, point = torch.tensor([0.25, 0.5, 0.25]), torch.tensor([0.0, 1, 0])
    identity, brightness = torch.eye(3)[..., None, None], torch.full((3, 3, 1, 1), 1 / 3)
    shares = amounts[0] * (identity - brightness) + amounts[1] * brightness
    return identity * point.outer(point) + shares * (taps.outer(taps) - point.outer(point))


def _loss(
    network: Network,
    operations: list[Operation],
    ranges: Tensor,
    smoothing: Tensor | None,
    inputs: Tensor,
    targets: Tensor,
) -> Tensor:
    """The PSNR that is lost, if the new errors are unrelated to the network's own."""
    with torch.no_grad():
        expected = network(inputs)
    base = functional.interpolate(inputs, scale_factor=network.scale, mode="bilinear")
    got = base + simulate(operations, inputs - CENTRE, ranges)[-1]
    if smoothing is not None:
        got = functional.conv2d(functional.pad(got, [1] * 4, "replicate"), smoothing)
    new, own = ((each - expected).square().mean(dim=(1, 2, 3)) for each in (got, targets))
    return torch.log1p(new / (own + 1e-4)).mean()
