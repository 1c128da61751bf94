"""Running a job's blends of models in turn on one tile."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import Protocol, Self

import numpy as np

from reband.inference.means import SPACING
from reband.models import Card
from reband.models.model import MAX_ACTIVATION_SIZE
from reband.ops.resample import resize

MAX_TILE_AREA = 1_100_000  # pixels
LARGE_IMAGE_BYTES = 100_000_000  # bytes of input and result, above which tiles are halved to keep 24 MP within 600 MB
BICUBIC_MARGIN = 2
WEIGHT_TOLERANCE = 1e-6  # the rounding error of a sum of single-precision weights


class Restorer(Protocol):
    """A network's model file, or a classical denoiser."""

    card: Card

    def __call__(self, batch: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Expert:
    """One model's term in a blend."""

    model: Restorer
    weight: float = 1
    orientations: int = 1  # whose results are averaged: 1, 2, 4 or 8
    ensemble_model: Restorer | None = None  # a cheaper form of the model, for all orientations but the first

    def __call__(self, tile: np.ndarray) -> np.ndarray:
        others = [self.ensemble_model or self.model] * (self.orientations - 1)
        return _run_self_ensemble([self.model, *others], tile) if others else _run_model(self.model, tile)


@dataclass(frozen=True)
class Blend:
    """A weighted sum of experts of one scale. The baseline, the tile itself or its bicubic upscale, has the rest."""

    experts: tuple[Expert, ...]
    scale: int

    @property
    def margin(self) -> int:
        return max((expert.model.card.margin for expert in self.experts), default=BICUBIC_MARGIN)

    def __call__(self, tile: np.ndarray) -> np.ndarray:
        baseline_weight = 1 - sum(expert.weight for expert in self.experts)
        result = resize(tile * np.float32(baseline_weight), self.scale) if baseline_weight > WEIGHT_TOLERANCE else None
        for expert in self.experts:
            term = expert(tile)
            if expert.weight != 1:
                term *= expert.weight
            result = term if result is None else np.add(result, term, out=term)
        assert result is not None
        return result


@dataclass(frozen=True)
class Pipeline:
    blends: tuple[Blend, ...]
    scale: int  # the blends' own product, or less, which a bicubic reduction makes up
    grid_offset: tuple[int, int] = (0, 0)  # of JPEG's blocks, which a network undoes best in phase with its strides

    @classmethod
    def from_models(cls, models: Iterable[Restorer], scale: int) -> Self:
        return cls(tuple(Blend((Expert(model),), model.card.scale) for model in models), scale)

    @property
    def cards(self) -> list[Card]:
        return [expert.model.card for blend in self.blends for expert in blend.experts]

    @property
    def normalise(self) -> bool:
        return all(card.normalise for card in self.cards[:1])

    @property
    def size_multiple(self) -> int:
        return math.lcm(*(card.size_multiple for card in self.cards))

    @property
    def margin(self) -> int:
        return math.ceil(sum(blend.margin / before for blend, before in self._with_scales_before()))

    @property
    def margin_and_grid(self) -> tuple[int, int]:
        """The context that a tile gets, and the multiples that its core starts on."""
        spacing = SPACING if self.normalise else 1  # matching means reaches this far beyond the core
        margin = max(self.margin, spacing)
        return margin + -margin % self.size_multiple, math.lcm(self.size_multiple, spacing)

    def tile_area(self, image_bytes: int) -> int:
        largest = MAX_TILE_AREA // 2 if image_bytes > LARGE_IMAGE_BYTES else MAX_TILE_AREA
        widths = [
            expert.model.card.widest_layer * before**2
            for blend, before in self._with_scales_before()
            for expert in blend.experts
        ]
        widest = max(widths, default=3 * self.blends[0].scale ** 2)
        # A long-sighted network gets more, or its margins would be most of the work.
        return max(min(largest, int(MAX_ACTIVATION_SIZE / widest)), (6 * self.margin) ** 2)

    def __call__(self, tile: np.ndarray) -> np.ndarray:
        """(C, H, W) float32 in, (C, H * scale, W * scale) out."""
        top, left = (-offset % self.size_multiple for offset in self.grid_offset)
        if top or left:
            tile = np.pad(tile, [(0, 0), (top, 0), (left, 0)], mode="symmetric")
        for blend in self.blends:
            tile = blend(tile)
        total_scale = math.prod(blend.scale for blend in self.blends)
        return resize(tile[:, top * total_scale :, left * total_scale :], self.scale, total_scale)

    def _with_scales_before(self) -> list[tuple[Blend, int]]:
        scales = [blend.scale for blend in self.blends]
        return [(blend, math.prod(scales[:index])) for index, blend in enumerate(self.blends)]


def _pad_tile(tile: np.ndarray, card: Card) -> np.ndarray:
    sides = [max(size, card.smallest_side) for size in tile.shape[1:]]
    extra = [(0, side + -side % card.size_multiple - size) for side, size in zip(sides, tile.shape[1:], strict=True)]
    return np.pad(tile, [(0, 0), *extra], mode="symmetric") if np.any(extra) else tile


def _run_self_ensemble(models: list[Restorer], tile: np.ndarray) -> np.ndarray:
    """The mean over an orientation for each. Padding comes first, so that all tiles meet the strides alike."""
    card = models[0].card
    scale, padded = card.scale, _pad_tile(tile, card)
    total = np.zeros((len(tile), padded.shape[1] * scale, padded.shape[2] * scale), np.float32)
    # A quarter turn comes second, as its errors are the least like the first's.
    orientations = list(product((1, -1), range(0, 4, 1 if card.transposable else 2)))[: len(models)]
    for model, (mirror, quarters) in zip(models, orientations, strict=False):
        turned = np.ascontiguousarray(np.rot90(padded[..., ::mirror], quarters, (1, 2)))
        total[..., ::mirror] += np.rot90(_run_model(model, turned), -quarters, (1, 2))
    return total[:, : tile.shape[1] * scale, : tile.shape[2] * scale] / len(orientations)


def _run_model(model: Restorer, tile: np.ndarray) -> np.ndarray:
    card, (channels, height, width) = model.card, tile.shape
    tile = _pad_tile(tile, card)
    if channels == card.channels:
        result = model(tile[None])[0]
    elif channels == 1:
        result = model(tile.repeat(card.channels, axis=0)[None]).mean(axis=1)
    else:
        result = np.concatenate([model(plane[None, None])[0] for plane in tile])
    return np.asarray(result[:, : height * card.scale, : width * card.scale])
