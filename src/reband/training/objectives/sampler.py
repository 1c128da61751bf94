"""Batches of inputs and targets: crops, masked and degraded as a stage's sources say."""

from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from reband.degrade import Chain
from reband.errors import RebandError
from reband.estimation.noise_spectrum import LENGTH
from reband.networks import Network
from reband.ops.arrays import as_array_like, to_device_of
from reband.training.config import Source
from reband.training.context import Context
from reband.training.data.examples import Example, Split

LARGEST_STRETCH = 12
FEWEST_VALIDATION_CROPS = 32
UNMET_PEAK = 10  # the bundled models have met noise whose spectrum is flatter than this

# What the target is. SFM comes before the degradations for the first two, and after them for the others.
Pairing = Literal["unmasked", "masked", "other-noisy", "same-noisy", "transplanted-noisy"]


class Batch(NamedTuple):
    inputs: Tensor
    targets: Tensor
    kernels: Tensor  # each sample's blur; empty unless the sampler has a `kernel_side`


class Sampler:
    kernel_side = 0
    averaged = 1  # the most repeats in one target
    teacher: Network

    def __init__(self, context: Context, network: Network, scale: int, pairing: Pairing) -> None:
        self.stage, self.normalise, self.sources = context.stage, context.normalise, context.stage.sources
        self.network, self.scale, self.pairing = network, scale, pairing
        self.clock, self.device = context.clock, context.device
        weights = np.array([source.weight for source in self.sources.values()])
        self.thresholds = np.cumsum(weights / weights.sum())[:-1]
        self.splits = {name: self._fitted(name, context.splits[each.dataset]) for name, each in self.sources.items()}
        if "transplanted" in pairing:  # measured now, so that it takes nothing from a budget of time
            for origin in {each.origin for split in self.splits.values() for each in split.training if each.origin}:
                origin.noise(network.channels)

    def crop_at(self, progress: float) -> int:
        first, multiple = self.stage.crop, self.network.size_multiple
        side = first + ((self.stage.final_crop or first) - first) * progress
        return max(round(side / multiple), -(-self.network.smallest_side // multiple)) * multiple

    def batch(self, rng: np.random.Generator) -> Batch:
        # Stratified, so that every small batch has close to the recipe's mix.
        lots = (np.arange(self.stage.batch) + rng.random(self.stage.batch)) / self.stage.batch
        parts = []
        for index, count in zip(*np.unique(self.thresholds.searchsorted(lots), return_counts=True), strict=True):
            name, source = list(self.sources.items())[index]
            pool = self.splits[name].training
            examples = [pool[i] for i in rng.integers(len(pool), size=count * self.stage.busiest_of)]
            crop = self.crop_at(self.clock.progress)
            examples, captures, truths = self._crops(source, examples, crop, rng, self.stage.busiest_of)
            inputs, targets, kernels = self._pair(name, captures, truths, rng)
            inputs, targets = self._transplanted(examples, inputs, targets, rng)
            inputs, targets = make_grey(inputs, targets, source.grey, rng)
            parts.append((*self._normalised(inputs, targets, source.stretch, rng), kernels))
        inputs, targets, kernels = (torch.cat(part) for part in zip(*parts, strict=True))
        inputs, targets = (images.contiguous(memory_format=torch.channels_last) for images in (inputs, targets))
        return Batch(inputs, targets, kernels)

    def validation(self, name: str, as_they_are: bool = False) -> tuple[Tensor, Tensor]:
        """The same held-out crops in every run, without SFM, and the best truth that there is."""
        rng, source, pool = np.random.default_rng(0), self.sources[name], self.splits[name].validation
        count = max(FEWEST_VALIDATION_CROPS, self.stage.validation_crops // len(self.sources))
        examples = [pool[i * len(pool) // count if len(pool) > count else i % len(pool)] for i in range(count)]
        multiple, reduction = self.network.size_multiple, Chain(steps=source.scene + source.degrade).reduction
        fitting = min(min(example.capture.shape[:2]) for example in pool) // reduction // multiple * multiple
        _, captures, targets = self._crops(source, examples, min(self.crop_at(1), fitting), rng)
        pair = make_grey(Chain(steps=source.degrade)(captures, rng), targets, source.grey == 1, rng)
        return self._normalised(*(pair if as_they_are else self._transplanted(examples, *pair, rng)), 0, rng)

    def _transplanted(
        self, examples: list[Example], inputs: Tensor, targets: Tensor, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        if self.pairing != "transplanted-noisy":
            return inputs, targets
        models = [example.origin.noise(self.network.channels) for example in examples if example.origin]
        parts = [
            model.split(crop, rng) if model.peak > UNMET_PEAK else (crop, crop * 0)
            for model, crop in zip(models, inputs, strict=True)
        ]
        plain, fresh = (torch.stack(each) for each in zip(*parts, strict=True))
        return plain + fresh * as_array_like(rng.uniform(0.5, 1.3, (len(fresh), 1, 1, 1)), fresh), self.teacher(plain)

    def _pair(self, name: str, captures: Tensor, truths: Tensor, rng: np.random.Generator) -> Batch:
        chain, kernels = Chain(steps=self.sources[name].degrade), captures.new_empty(0)
        mask = partial(self.stage.sfm.apply, rng=rng.spawn(1)[0] if self.stage.sfm_apart else rng)
        twins = self.pairing == "other-noisy" and self.splits[name].layout == "images"
        # Twins share a noise level, and a kernel must be known: both need each sample's draws settled first.
        settled = [chain.drawn(rng) for _ in captures] if twins or self.kernel_side else []

        def degraded(images: Tensor) -> Tensor:
            if not settled:
                return chain(images, rng)
            return torch.stack([each(image, rng) for each, image in zip(settled, images, strict=True)])

        if self.kernel_side:
            kernels = as_array_like(
                np.concatenate([each.blur_kernels(1, self.kernel_side, rng) for each in settled]), captures
            )
        if self.pairing in ("unmasked", "masked"):
            masked = mask(captures)
            return Batch(degraded(masked), masked if self.pairing == "masked" else truths, kernels)
        noisy = degraded(captures)
        targets = noisy if self.pairing != "other-noisy" else degraded(captures) if twins else truths
        return Batch(mask(noisy), targets, kernels)

    def _normalised(
        self, inputs: Tensor, targets: Tensor, stretch: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        return _stretch(inputs, targets, stretch, rng) if self.normalise else (inputs, targets)

    def _crops(
        self, source: Source, examples: list[Example], crop: int, rng: np.random.Generator, one_in: int = 1
    ) -> tuple[list[Example], Tensor, Tensor]:
        side = crop * Chain(steps=source.scene + source.degrade).reduction
        pairs = [self._crop(example, side, rng) for example in examples]
        if one_in > 1:
            detail = np.reshape([_detail(truth) for _, truth in pairs], (-1, one_in))
            kept = np.arange(0, len(pairs), one_in) + detail.argmax(axis=1)
            examples, pairs = [examples[i] for i in kept], [pairs[i] for i in kept]
        captures, targets = (torch.from_numpy(np.stack(part)).to(self.device) for part in zip(*pairs, strict=True))
        if source.scene:
            captures = targets = Chain(steps=source.scene)(targets, rng)
        return examples, captures, targets

    def _crop(self, example: Example, side: int, rng: np.random.Generator) -> list[np.ndarray]:
        """The same random window of capture and truth, in a random orientation."""
        top, left = (rng.integers(size - side + 1) for size in example.capture.shape[:2])
        down, across, transposed = 2 * rng.integers(2, size=3) - 1

        def window(pixels: np.ndarray, is_truth: bool = False) -> np.ndarray:
            ratio = len(pixels) // len(example.capture)
            pixels = pixels[top * ratio : (top + side) * ratio, left * ratio : (left + side) * ratio][::down, ::across]
            pixels = pixels.swapaxes(0, 1) if transposed < 0 and self.stage.transpose else pixels
            return example.sample(pixels, self.network.channels, is_truth)

        if example.repeats:
            order = rng.permutation(len(example.repeats))[: 1 + self.averaged]
            gains = example.brightnesses[order[0]] / example.brightnesses
            capture, *others = (window(example.repeats[index]) * gains[index] for index in order)
            return [capture, np.mean(others, axis=0)]
        capture = window(example.capture)
        return [capture, capture if example.truth is example.capture else window(example.truth, is_truth=True)]

    def _fitted(self, name: str, split: Split) -> Split:
        """The source's examples, checked, and at the size that the network's scale needs."""
        source = self.sources[name]
        ratio, leftover = divmod(self.scale, Chain(steps=source.degrade).reduction)
        side = max(self.crop_at(0), self.crop_at(1)) * Chain(steps=source.scene + source.degrade).reduction
        problems = {
            "transplanting needs real noisy images, in their own range and not degraded": "transplanted" in self.pairing
            and (source.degrade or source.scene or not split.training[0].intensity_range),
            "a masked target needs clean images": self.pairing == "masked" and split.layout != "images",
            "learning from noisy images needs a network of scale 1": "noisy" in self.pairing and self.scale > 1,
            "Noise2Noise needs repeats, or a noise to degrade clean images with": self.pairing == "other-noisy"
            and split.layout == "images"
            and not source.degrade,
        }
        for problem, found in problems.items():
            if found:
                raise RebandError(f"source '{name}': {problem}")

        def fitted(example: Example, side: int) -> Example:
            if split.paired and ratio > 1 and example.capture.shape[:2] == example.truth.shape[:2]:
                example = example.with_capture_reduced(ratio)
            if leftover or example.truth.shape[:2] != tuple(size * ratio for size in example.capture.shape[:2]):
                raise RebandError(
                    f"{example.path}: source '{name}' does not make this an input "
                    f"{self.scale} times smaller than its truth, as the network's scale needs"
                )
            example.check_fits(max(side, LENGTH) if "transplanted" in self.pairing else side)
            return example

        # Validation crops shrink to fit, down to the first ones.
        least = self.crop_at(0) * Chain(steps=source.scene + source.degrade).reduction
        training, validation = (
            [fitted(each, side) for each in split.training],
            [fitted(each, least) for each in split.validation],
        )
        return Split(training, validation, split.layout)


def _detail(crop: np.ndarray) -> float:
    plane = crop[len(crop) // 2]
    return float(np.square(plane[1:, 1:] - plane[:-1, :-1]).mean())


def make_grey(inputs: Tensor, targets: Tensor, chance: float, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    lots = rng.random((len(inputs), 1, 1, 1)) < chance
    if not lots.any():
        return inputs, targets
    chosen, green = to_device_of(lots, inputs), [inputs.shape[1] // 2]
    return torch.where(chosen, inputs[:, green], inputs), torch.where(chosen, targets[:, green], targets)


def _stretch(inputs: Tensor, targets: Tensor, chance: float, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Map a range to [0, 1] as restoring does: the whole image's, which is somewhat wider than the crop's."""
    if not chance:
        return inputs, targets
    least, most = (extreme((1, 2, 3), keepdim=True) for extreme in (inputs.amin, inputs.amax))
    shape = (len(inputs), 1, 1, 1)
    slack = as_array_like(np.where(rng.random(shape) < chance, rng.random((2, *shape)) ** 3, 1), inputs)
    low = least - slack[0] * least.clamp(min=0)
    span = (most + slack[1] * (1 - most).clamp(min=0) - low).clamp(min=1 / LARGEST_STRETCH)
    return (inputs - low) / span, (targets - low) / span
