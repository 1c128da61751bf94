"""A gate's training set: degraded crops of one image, labelled with the Gram matrix of the experts' errors.

A blend with weights w has the mean squared error w'Gw, so no expert runs while the gate trains.
"""

import hashlib
import zlib
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor

from reband.degrade import Chain
from reband.io.atomic import atomic_write
from reband.models import Model, compute_digest
from reband.networks import Gate
from reband.ops.resample import resize
from reband.training.context import Context
from reband.training.objectives.sampler import Sampler, make_grey

CHUNK_SIZE = 16  # images that are labelled and cached together
BORDER = 3  # input pixels of a crop that do not count for the errors


@dataclass(frozen=True)
class Labels:
    crops: Tensor  # (image, crop, C, H, W), float16; the labelled ones come first
    grams: Tensor  # (image, target, output, output); target 0 is the scene and 1 the scene with its blur

    @classmethod
    def concatenate(cls, parts: "list[Labels]") -> "Labels":
        return cls(torch.cat([part.crops for part in parts]), torch.cat([part.grams for part in parts]))


class Labeller(Sampler):
    """Output 0 is the baseline, and the `models` follow."""

    def __init__(
        self,
        context: Context,
        gate: Gate,
        models: list[Model],
        crop_count: int,
        unlabelled_count: int,
        close_up_sources: list[str],
    ) -> None:
        super().__init__(context, gate, gate.scale, "unmasked")
        self.models, self.crop_count, self.cache_directory = models, crop_count, context.cache_directory
        self.unlabelled_count, self.close_up_sources = unlabelled_count, close_up_sources
        self._model_digests = [compute_digest(model.path) for model in models]

    def label_source(self, name: str, chunk_count: int, held_out: bool = False) -> Labels:
        split, source = self.splits[name], self.sources[name].model_copy(update={"weight": 1})
        identity = (source.model_dump_json(), split.digest(), self._model_digests, self.crop_at(0), self.crop_count)
        prefix = hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
        prefix += f"+{self.unlabelled_count}" * (self.unlabelled_count > 0)
        prefix += "-close-up" * (name in self.close_up_sources) + f"-{held_out:d}"
        return Labels.concatenate([self._load_chunk(name, held_out, index, prefix) for index in range(chunk_count)])

    def _load_chunk(self, name: str, held_out: bool, index: int, prefix: str) -> Labels:
        """From the cache if it is there, so that a resumed run does not label again."""
        path = self.cache_directory and self.cache_directory / f"{prefix}-{index}.safetensors"
        if path and path.exists():
            return Labels(**load_file(path))
        labels = self._label_chunk(name, held_out, np.random.default_rng([zlib.crc32(name.encode()), held_out, index]))
        if path:
            with atomic_write(path, overwrite=True) as file:
                file.write(save(vars(labels)))
        return labels

    def _label_chunk(self, name: str, held_out: bool, rng: np.random.Generator) -> Labels:
        images = [self._draw_image(name, held_out, rng) for _ in range(CHUNK_SIZE)]
        crops, targets = (torch.stack(part).cpu() for part in zip(*images, strict=True))
        border = BORDER * self.scale
        grams = []
        for inputs, image_targets in zip(
            crops[:, : self.crop_count].numpy(), targets[:, :, : self.crop_count], strict=True
        ):
            outputs = torch.from_numpy(np.stack([resize(inputs, self.scale), *(run(inputs) for run in self.models)]))
            errors = (outputs.clamp(0, 1) - image_targets[:, None])[..., border:-border, border:-border].flatten(2)
            grams.append(errors @ errors.mT / errors.shape[2])
        return Labels(crops.half(), torch.stack(grams))

    def _draw_image(self, name: str, held_out: bool, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """(crop, C, H, W) inputs that share one draw of every parameter, and their two targets, stacked."""
        source, split = self.sources[name], self.splits[name]
        pool = split.validation if held_out else split.training
        scene, degrade = (Chain(steps=steps).drawn(rng).steps for steps in (source.scene, source.degrade))
        example = pool[rng.integers(len(pool))]
        for axis, size in enumerate(example.capture.shape[:2]) if name in self.close_up_sources else []:
            length = min(size, 2 * self.crop_at(0) * Chain(steps=scene + degrade).reduction)
            example = example.part(axis, start := int(rng.integers(size - length + 1)), start + length)
        examples = [example] * (self.crop_count + self.unlabelled_count)
        _, captures, scenes = self._crops(source.model_copy(update={"scene": scene}), examples, self.crop_at(0), rng)
        blur_steps = list(takewhile(lambda step: step.reduction == 1, degrade)) if self.scale > 1 else []
        blurred = Chain(steps=blur_steps)(captures, rng)
        inputs = Chain(steps=degrade[len(blur_steps) :])(blurred, rng)
        targets = torch.stack([scenes, blurred if blur_steps else scenes])
        # Stacked vertically into one sample, so that all crops get one range, and all or none are grey.
        stacked_inputs, stacked_targets = (images.movedim(-3, 0).flatten(1, -2)[None] for images in (inputs, targets))
        stacked_inputs, stacked_targets = make_grey(stacked_inputs, stacked_targets, source.grey, rng)
        stacked_inputs, stacked_targets = self._normalised(stacked_inputs, stacked_targets, source.stretch, rng)
        return _split_crops(stacked_inputs.clamp(0, 1), inputs.shape), _split_crops(stacked_targets, targets.shape)


def _split_crops(stacked: Tensor, shape: torch.Size) -> Tensor:
    return stacked[0].unflatten(1, (*shape[:-3], shape[-2])).movedim(0, -3).contiguous()
