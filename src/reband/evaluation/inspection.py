"""What is wrong with an image and what restoring will do about it, as data and in plain words."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from reband.estimation.degradation import DegradationEstimate
from reband.image.channels import ChannelGroup, split_channel_groups
from reband.image.image import Image, select_full_images
from reband.image.intensity import IntensityRange
from reband.inference.plan import RestorationPlan, estimate_from_patches
from reband.inference.region import RegionRestorer
from reband.inference.residual import estimate_residual_rms
from reband.inference.selection import Weights
from reband.inference.settings import Settings
from reband.models.registry import get_role
from reband.ops.casting import validate_pixel_type


@dataclass(frozen=True)
class ChannelNoise:
    """In the file's units. The variance at the value x is gain * x + floor."""

    name: str
    sigma: float
    gain: float
    floor: float


@dataclass(frozen=True)
class NoiseAnalysis:
    sigma: float
    channels: list[ChannelNoise]
    signal_dependent: bool
    correlated: bool


@dataclass(frozen=True)
class GroupAnalysis:
    name: str
    range: tuple[float, float]
    condition: str
    impulses: float
    jpeg: bool
    blurred: bool
    sharpness_db: float
    models: list[str]
    weights: list[Weights]
    removed: float | None


@dataclass(frozen=True)
class Analysis:
    """Its fields and theirs are the keys of `reband inspect --json`."""

    noise: NoiseAnalysis
    layers: list[GroupAnalysis]
    summary: list[str]


@dataclass(frozen=True)
class Inspection:
    """One channel group."""

    name: str
    group: ChannelGroup
    plan: RestorationPlan  # of the planes without impulses, if there are any
    default_plan: RestorationPlan  # under the default settings, which name the condition
    channels: list[ChannelNoise]
    condition: str
    signal_dependent: bool
    correlated: bool
    removed: float | None  # the RMS of the residual, if it was measured
    separate_plane_count: int  # further planes, which have impulses and plans of their own

    @classmethod
    def of(cls, name: str, group: ChannelGroup, settings: Settings, measure_removed: bool = True) -> Self:
        # The estimate is the one that restoring acts on; only the noise's figures get more patches.
        restorer = RegionRestorer(group, settings)
        plan, is_default = restorer.get_plan(0), settings == Settings(axes=settings.axes)
        default = plan if is_default else RestorationPlan.of(restorer.subsets[0], Settings())
        intensity_range, estimate = default.intensity_range, default.estimate
        span, condition = intensity_range.high - intensity_range.low, _name_condition(default.weights[0], estimate)
        correlated = estimate.correlated or condition in ("camera", "grain")
        fits = estimate_from_patches(default.group, intensity_range, thorough=True).channel_noise(correlated)
        names = ["red", "green", "blue"] if estimate.colour else [name]
        channels = [
            ChannelNoise(
                channel_name,
                fit.sigma * span,
                fit.gain * span,
                (fit.floor * span - fit.gain * intensity_range.low) * span,
            )
            for channel_name, fit in zip(names, fits, strict=True)
        ]
        dependent = fits[len(fits) // 2].rise > 2.5 and condition not in ("clean", "soft", "grain")
        dependent &= not estimate.compressed  # which takes the noise out of some tones
        removed = estimate_residual_rms(restorer, plan) if measure_removed else None
        separate_count = len(restorer.subsets) - 1
        return cls(name, group, plan, default, channels, condition, dependent, correlated, removed, separate_count)

    @property
    def intensity_range(self) -> IntensityRange:
        return self.default_plan.intensity_range

    @property
    def estimate(self) -> DegradationEstimate:
        return self.default_plan.estimate

    @property
    def models(self) -> list[str]:
        return [name for weights in self.plan.weights for name in weights]

    @property
    def sigma(self) -> float:
        return _compute_rms([channel.sigma for channel in self.channels])

    def sentences(self) -> list[str]:
        estimate, span = self.estimate, self.intensity_range.high - self.intensity_range.low
        if not span:
            return ["It is flat, and stays as it is."]
        if not estimate.spectra.size:
            return [f"It is too small, or too full of gaps, to measure. {self._describe_plan()}"]
        words = "Hardly any noise" if self.default_plan.is_identity else "Noise"
        low, high = self.intensity_range.low, self.intensity_range.high
        said = [f"{words}: {self.sigma:.3g}, on values from {low:.6g} to {high:.6g}."]
        if self.condition not in ("clean", "soft", "unclear"):
            level = "grows with brightness, as shot noise does" if self.signal_dependent else "is even across tones"
            grain = "neighbouring pixels share it" if self.correlated else "it differs from pixel to pixel"
            said.append(f"It {level}, and {grain}.")
        lone = (
            estimate.isolated_pixels
            if self.intensity_range.isolated_pixels == "few"
            else self.intensity_range.isolated_pixels == "hot"
        )
        remarks = {
            "The blocks of JPEG or another codec show.": estimate.compressed,
            f"{estimate.impulses.salt + estimate.impulses.pepper:.1%} of the values are impulses.": estimate.impulses,
            "Some lone pixels look hot or dead.": lone and estimate.has_defects,
            "Its dark ground gets further passes, at a higher contrast.": self.plan.low_intensity_passes,
            f"Planes with impulses, restored separately: {self.separate_plane_count}.": self.separate_plane_count,
            "Its edges are soft: it is blurred, or was enlarged before.": estimate.soft,
        }
        return [*said, *(remark for remark, holds in remarks.items() if holds), self._describe_plan()]

    def _describe_plan(self) -> str:
        actions = ["repair the impulses"] if self.plan.repairs and self.plan.estimate.impulses else []
        if self.models or self.plan.pipeline.scale > 1:
            baseline = "the input" if self.plan.pipeline.scale == 1 else "bicubic interpolation"
            actions.append(f"use {', then '.join(_describe_blend(weights, baseline) for weights in self.plan.weights)}")
        if not actions and not self.removed and not self.plan.low_intensity_passes:
            return "Restoring will leave it as it is."
        amount = "" if self.removed is None else f" That removes {self.removed:.3g} (RMS)."
        return f"Restoring will {' and '.join(actions) or 'change only its dark ground or lone pixels'}.{amount}"


def _describe_blend(weights: Weights, baseline: str) -> str:
    terms = weights | {baseline: 1 - sum(weights.values())}
    terms = {name: weight for name, weight in terms.items() if name in weights or weight >= 0.005}
    return " with ".join(name if len(terms) == 1 else f"{name} ({weight:.0%})" for name, weight in terms.items())


def _name_condition(weights: Weights, estimate: DegradationEstimate) -> str:
    """From the gate's weights at scale 1."""
    if sum(weights.values()) < 0.5:
        return "soft" if estimate.soft else "clean"
    return get_role(next(iter(weights))).condition


def name_channel_groups(images: list[Image], axes: str | None = None) -> dict[str, ChannelGroup]:
    whole, named = select_full_images(images, axes), {}
    for page, image in enumerate(whole, 1):
        validate_pixel_type(image.pixels.dtype)
        groups = [group for group in split_channel_groups(image, image) if group.role == "image"]
        for number, group in enumerate(groups, 1):
            parts = [f"image {page}"] * (len(whole) > 1) + [f"channel {number}"] * (len(groups) > 1)
            named[", ".join(parts) or "image"] = group
    return named


def make_analysis(inspections: list[Inspection]) -> Analysis:
    channels = [channel for inspection in inspections for channel in inspection.channels]
    noise = NoiseAnalysis(
        _compute_rms([channel.sigma for channel in channels]),
        channels,
        any(inspection.signal_dependent for inspection in inspections),
        any(inspection.correlated for inspection in inspections),
    )
    groups = [
        GroupAnalysis(
            inspection.name,
            (inspection.intensity_range.low, inspection.intensity_range.high),
            inspection.condition,
            inspection.estimate.impulses.salt + inspection.estimate.impulses.pepper,
            inspection.estimate.compressed,
            inspection.estimate.soft,
            inspection.estimate.brightness.sharpness,
            inspection.models,
            inspection.plan.weights,
            inspection.removed,
        )
        for inspection in inspections
    ]
    return Analysis(noise, groups, summarize_inspections(inspections))


def summarize_inspections(groups: list[Inspection]) -> list[str]:
    if len(groups) == 1:
        return groups[0].sentences()
    return [f"{group.name.capitalize()}: {' '.join(group.sentences())}" for group in groups]


def get_middle_plane(group: ChannelGroup) -> np.ndarray:
    return group.source[tuple(size // 2 for size in group.source.shape[:-3])]


def _compute_rms(values: list[float]) -> float:
    return math.hypot(*values) / math.sqrt(len(values))
