"""Scaling single channels, which changes nothing in exact arithmetic but decides how much of a grid each fills."""

from dataclasses import replace

import torch

from reband.training.export.tracing import Operation


class ChannelGains:
    """A learnt logarithm for each channel of the features that convolutions add to and read from."""

    def __init__(self, operations: list[Operation]) -> None:
        # Tensors that are added, gated or shuffled must share gains; the earliest of them names the group.
        self.groups = list(range(len(operations)))
        for number, operation in enumerate(operations):
            if operation.kind not in ("input", "conv"):
                joined = {self.groups[each] for each in (number, *operation.inputs) if not operations[each].limits[1]}
                self.groups = [min(joined) if group in joined else group for group in self.groups]
        self.logarithms = {
            group: torch.zeros(len(operations[group].bias), requires_grad=True)
            for group in sorted(set(self.groups) - {self.groups[0], self.groups[-1]})
            if not operations[group].limits[1]  # a gate's shares must stay shares
        }

    def applied(self, operations: list[Operation]) -> list[Operation]:
        return [self._scaled(number, each) if each.kind == "conv" else each for number, each in enumerate(operations)]

    @torch.no_grad()
    def fold_into(self, operations: list[Operation]) -> None:
        for operation, scaled in zip(operations, self.applied(operations), strict=True):
            operation.weight.copy_(scaled.weight)
            operation.bias.copy_(scaled.bias)
        self.logarithms = {}

    def _scaled(self, number: int, conv: Operation) -> Operation:
        weight, bias = conv.weight, conv.bias
        if (own := self.logarithms.get(self.groups[number])) is not None:
            gains = own.exp().repeat_interleave(len(bias) // len(own))  # before a shuffle, several make one channel
            weight, bias = weight * gains[:, None, None, None], bias * gains
        if (read := self.logarithms.get(self.groups[conv.inputs[0]])) is not None:
            weight = weight / read.exp()[:, None, None]
        return replace(conv, weight=weight, bias=bias)
