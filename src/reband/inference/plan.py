"""Deciding what happens to a channel group: its range, what is wrong with it, its repairs and its models."""

import math
from dataclasses import dataclass, replace
from itertools import starmap
from pathlib import Path
from typing import Self

import numpy as np

from reband.classical import CLASSICAL, load_classical
from reband.errors import RebandError
from reband.estimation.degradation import DegradationEstimate, estimate_degradation
from reband.estimation.hot_pixels import (
    classify_isolated_pixels,
    compute_median_values,
    find_quantization_step,
    remove_hot_pixels,
)
from reband.estimation.impulses import find_defects
from reband.image.channels import ChannelGroup
from reband.image.fill_values import find_fill_values
from reband.image.intensity import TAIL, IntensityRange
from reband.image.sampling import sample_patches
from reband.inference.low_intensity import iter_low_intensity_estimates
from reband.inference.pipeline import Blend, Expert, Pipeline, Restorer
from reband.inference.selection import Weights, resolve_scale, resolve_settings, select_blends, select_self_ensemble
from reband.inference.settings import Settings
from reband.models import load_model, locate_model, locate_quantized_model
from reband.models.registry import get_role
from reband.ops.inpainting import inpaint


@dataclass(frozen=True)
class RestorationPlan:
    group: ChannelGroup  # with its fill values as no-data
    intensity_range: IntensityRange
    estimate: DegradationEstimate
    weights: list[Weights]  # of each blend in `pipeline`
    pipeline: Pipeline
    repairs: bool
    low_intensity_passes: tuple[Pipeline, ...] = ()  # for ever darker parts of the range

    @classmethod
    def of(cls, group: ChannelGroup, settings: Settings) -> Self:
        settings, classical = resolve_settings(settings, group), settings.model in CLASSICAL
        normalise = not settings.model or classical or load_model(settings.model).card.normalise
        if normalise and (fill_values := find_fill_values(group, resolve_scale(settings) > 1)):
            group = replace(group, no_data_values=group.no_data_values + fill_values)
        intensity_range = find_intensity_range(group) if normalise else IntensityRange.of_type(group.source.dtype)
        estimate = estimate_from_patches(group, intensity_range, thorough=classical)
        is_8_bit = group.source.itemsize == 1
        patches = estimate.patches
        if not (settings.repair and len(patches)):  # the gate reads what the models will get: impulses, or filled gaps
            patches = sample_patches(group, intensity_range, thorough=not len(patches), max_missing=1).clip(0, 1)
        blends = select_blends(settings, patches, estimate)
        pipeline = _build_pipeline(settings, blends, estimate, intensity_range, is_8_bit)
        low_intensity = tuple(
            _build_pipeline(
                settings, select_blends(settings, darker.patches, darker), darker, intensity_range, is_8_bit
            )
            for darker in estimate_low_intensity_passes(group, settings, estimate)
        )
        repairs = settings.repair and normalise and intensity_range.high > intensity_range.low
        return cls(
            group, intensity_range, estimate, [weights for _, weights in blends], pipeline, repairs, low_intensity
        )

    @property
    def is_identity(self) -> bool:
        """Whether nothing but the repairs changes a value."""
        return self.pipeline.scale == 1 and not any(
            pipeline.cards for pipeline in (self.pipeline, *self.low_intensity_passes)
        )

    @property
    def margin_and_grid(self) -> tuple[int, int]:
        margins, grids = zip(
            *(each.margin_and_grid for each in (self.pipeline, *self.low_intensity_passes)), strict=True
        )
        return max(margins), math.lcm(*grids)

    def repair(self, tile: np.ndarray) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
        """Replace impulses and defects in (C, H, W) stored values. Returns their indices, and what was taken away."""
        low, span, estimate = (
            self.intensity_range.low,
            self.intensity_range.high - self.intensity_range.low,
            self.estimate,
        )
        mask = np.zeros(tile.shape, bool)
        if self.repairs and estimate.impulses:
            mask = estimate.impulses.mask((tile - low) / span)
        elif self.repairs and estimate.has_defects and self.intensity_range.isolated_pixels != "photons":
            mask[find_defects(tile, estimate.noise, estimate.strokes, low, span)] = True
        if not mask.any():
            return (), np.empty(0)
        indices = np.unravel_index(np.flatnonzero(mask), mask.shape)
        before = tile[indices]
        tile[indices] = low + span * inpaint(tile, mask, low, span).astype(tile.dtype)
        return indices, before - tile[indices]


def find_intensity_range(group: ChannelGroup) -> IntensityRange:
    intensity_range = IntensityRange.of_data(group)
    if group.source.itemsize == 1:
        return intensity_range
    patches = sample_patches(group, intensity_range)
    kind = classify_isolated_pixels(patches) if group.source.shape[-3] == 1 else "few"  # demosaicing spreads them
    if kind == "hot":
        top = float(np.quantile(compute_median_values(patches), 1 - TAIL))
        intensity_range = IntensityRange.of_data(
            group, intensity_range.low + top * (intensity_range.high - intensity_range.low)
        )
    has_counts = kind == "photons"
    if any(intensity_range.clipped) and group.source.dtype.kind != "f":  # more levels than 8 bits in a wider type have
        has_counts |= find_quantization_step(patches) < 1 / 256
    return replace(intensity_range, isolated_pixels=kind, has_counts=has_counts)


def estimate_low_intensity_passes(
    group: ChannelGroup, settings: Settings, estimate: DegradationEstimate
) -> list[DegradationEstimate]:
    """For each pass after the first. A named model was made for the whole range."""
    return [] if settings.model or group.source.itemsize == 1 else list(iter_low_intensity_estimates(estimate))


def estimate_from_patches(
    group: ChannelGroup, intensity_range: IntensityRange, thorough: bool = False
) -> DegradationEstimate:
    patches = sample_patches(group, intensity_range, thorough)
    return estimate_degradation(
        remove_hot_pixels(patches) if intensity_range.isolated_pixels == "hot" else patches, intensity_range.clipped
    )


def _build_pipeline(
    settings: Settings,
    blends: list[tuple[int, Weights]],
    estimate: DegradationEstimate,
    intensity_range: IntensityRange,
    is_8_bit: bool,
) -> Pipeline:
    def build_expert(name: str, weight: float) -> Expert:
        if name in CLASSICAL:
            sigma = settings.sigma and settings.sigma / ((intensity_range.high - intensity_range.low) or 1)
            return Expert(load_classical(name)(estimate, sigma))
        model = _load_network(locate_model(name), settings.quality == "fast", is_8_bit)
        return Expert(model, weight, *select_self_ensemble(settings, name, is_8_bit))

    built = (Blend(tuple(starmap(build_expert, weights.items())), scale) for scale, weights in blends)
    # The search takes a twentieth of a small image's time, so it is skipped for models that did not train on JPEG.
    undoes_jpeg = not settings.model and any(get_role(name).is_trained_on_jpeg for name in blends[0][1])
    return Pipeline(tuple(built), resolve_scale(settings), estimate.grid_offset if undoes_jpeg else (0, 0))


def _load_network(path: Path, fast: bool, is_8_bit: bool) -> Restorer:
    model = load_model(locate_quantized_model(path) if fast else path)
    if model.card.precision == "int8" and not is_8_bit:
        raise RebandError(f"{path.name} is an int8 model, too coarse for data of more than 8 bits")
    return model
