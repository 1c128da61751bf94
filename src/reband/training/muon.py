"""Muon for convolution kernels: momentum, orthogonalised as a matrix. (`torch.optim.Muon` is 2-D only.)"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


def orthogonalise(matrix: Tensor, steps: int = 5) -> Tensor:
    """Push all singular values towards one, iterating on the small Gram matrix rather than the wide one."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T, steps).T
    a, b, c = NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-12)
    gram = matrix @ matrix.T
    product = None
    for remaining in reversed(range(steps)):
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal().add_(a)
        product = factor if product is None else factor @ product
        if remaining:
            gram = factor @ gram @ factor
    return matrix if product is None else product @ matrix


class Muon(torch.optim.Optimizer):
    def __init__(self, kernels: Iterable[Tensor], lr: float, weight_decay: float, momentum: float = 0.9) -> None:
        super().__init__(kernels, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for kernel in (each for each in group["params"] if each.grad is not None):
                # Channels last is how the kernels lie in memory, so this flattens without a copy.
                gradient = kernel.grad.movedim(1, -1)
                flat = gradient.flatten(1)
                state = self.state[kernel]
                if not state:
                    state["momentum"] = torch.zeros_like(flat)
                state["momentum"].lerp_(flat, 1 - group["momentum"])
                update = orthogonalise(flat.lerp(state["momentum"], group["momentum"]))
                rate = group["lr"] * max(1, flat.shape[0] / flat.shape[1]) ** 0.5
                kernel.mul_(1 - group["lr"] * group["weight_decay"])
                kernel.add_(update.reshape(gradient.shape).movedim(-1, 1), alpha=-rate)
