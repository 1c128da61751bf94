"""One plane to learn from, with whatever says what it should become."""

import zlib
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from pathlib import Path

import numpy as np

from reband.degrade import MeasuredNoise
from reband.degrade.jpeg import LUMA
from reband.errors import RebandError
from reband.estimation.degradation import DegradationEstimate
from reband.estimation.noise_spectrum import LENGTH, fit_noise_spectrum
from reband.image.channels import ChannelGroup
from reband.image.intensity import IntensityRange
from reband.image.sampling import sample_patches
from reband.inference.plan import RestorationPlan, estimate_from_patches
from reband.inference.settings import Settings
from reband.ops.casting import get_full_scale
from reband.ops.resample import resize


@dataclass(eq=False)
class Origin:
    """A file's channel or RGB triple, through all its planes: what restoring gives one range and one model."""

    group: ChannelGroup
    intensity_range: IntensityRange
    _noise: dict[int, MeasuredNoise] = field(default_factory=dict)

    def estimate(self) -> DegradationEstimate:
        return estimate_from_patches(self.group, self.intensity_range)

    def noise(self, channels: int) -> MeasuredNoise:
        """Its noise, as a network with so many channels sees it."""
        if channels not in self._noise:
            patches = sample_patches(self.group, self.intensity_range, thorough=True, side=LENGTH).clip(0, 1)
            patches = np.einsum("nchw,c->nhw", patches, LUMA)[:, None] if patches.shape[1] > channels else patches
            noise, few = fit_noise_spectrum(patches, self.estimate().quiet.grain), patches[:: -(-len(patches) // 16)]
            # What the bundled model removes is a lower bound. Too little noise would reward keeping it.
            pipeline = RestorationPlan.of(self.group, Settings()).pipeline
            removed = np.std([patch - pipeline(patch) for patch in few])
            drawn = np.std(noise.field(few, np.random.default_rng(0)))
            self._noise[channels] = noise.model_copy(
                update={"factor": min(10.0, max(1.0, float(removed / max(drawn, 1e-6))))}
            )
        return self._noise[channels]


@dataclass(frozen=True)
class Example:
    """(H, W, C) pixels. A clean image is its own `capture`; of `repeats`, any serves as capture and as truth."""

    path: Path
    capture: np.ndarray
    truth: np.ndarray
    repeats: tuple[np.ndarray, ...] = ()
    intensity_range: IntensityRange | None = (
        None  # the range that restoring would feed as 0 to 1, in shares of the type's
    )
    origin: Origin | None = None
    exposure: tuple[float, float] = (1, 0)  # the gain and offset that give the truth the capture's brightness

    @cached_property
    def brightnesses(self) -> np.ndarray:
        """Of the repeats, which differ as a specimen bleaches."""
        return np.array([max(1e-6, float(self.sample(each, 1).mean())) for each in self.repeats], np.float32)

    def sample(self, pixels: np.ndarray, channels: int, is_truth: bool = False) -> np.ndarray:
        """Part of the capture or the truth, as a network sees it."""
        if self.intensity_range is None or self.intensity_range.high == self.intensity_range.low:
            low, span = 0.0, 1.0
        else:
            low, span = self.intensity_range.low, self.intensity_range.high - self.intensity_range.low
        gain, offset = self.exposure if is_truth else (1, 0)
        sample = as_sample(pixels, channels, gain / span, (offset - low) / span)
        return sample.clip(0, 1) if self.intensity_range and self.intensity_range.outliers else sample

    def check_fits(self, side: int) -> None:
        height, width = self.capture.shape[:2]
        if min(height, width) < side:
            raise RebandError(f"{self.path}: {width}x{height} is smaller than the {side} px crop")

    def with_capture_reduced(self, ratio: int) -> "Example":
        """For a pair whose low-resolution side comes already upscaled to the truth's size."""
        height, width = (size - size % ratio for size in self.truth.shape[:2])
        return replace(
            self, capture=resized(self.capture[:height, :width], 1 / ratio), truth=self.truth[:height, :width]
        )

    def part(self, axis: int, start: int, stop: int) -> "Example":
        def cut(pixels: np.ndarray) -> np.ndarray:
            ratio = len(pixels) // len(self.capture)
            return pixels[(slice(None),) * axis + (slice(start * ratio, stop * ratio),)]

        capture = cut(self.capture)
        truth = capture if self.truth is self.capture else cut(self.truth)
        return replace(self, capture=capture, truth=truth, repeats=tuple(map(cut, self.repeats)))


@dataclass(frozen=True)
class Split:
    training: list[Example]
    validation: list[Example]
    layout: str

    def digest(self) -> str:
        """Tells one set of images from another."""
        samples = (np.ascontiguousarray(each[::61, ::61]) for one in self.training for each in (one.capture, one.truth))
        return f"{zlib.crc32(b''.join(each.tobytes() for each in samples)):08x}"

    @property
    def paired(self) -> bool:
        return self.layout == "pairs"


def resized(pixels: np.ndarray, factor: float) -> np.ndarray:
    up, down = Fraction(factor).limit_denominator(100).as_integer_ratio()
    planes = as_sample(pixels, pixels.shape[2])
    return resize(planes, up, down).clip(planes.min(), planes.max()).transpose(1, 2, 0)


def as_sample(pixels: np.ndarray, channels: int, gain: float = 1, offset: float = 0) -> np.ndarray:
    """(H, W, C) stored pixels as (channels, H, W) float32: their share of the type's range, times gain, plus offset."""
    sample: np.ndarray = pixels.transpose(2, 0, 1).astype(np.float32 if pixels.itemsize <= 2 else np.float64, order="C")
    sample *= gain / get_full_scale(pixels.dtype)
    sample += offset
    if len(sample) > channels:
        sample = np.einsum("chw,c->hw", sample, LUMA)[None]
    sample = sample.astype(np.float32, copy=False)
    return sample if len(sample) == channels else sample.repeat(channels, axis=0)
