"""Training a gate on the error of the blend that it chooses."""

import math
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from reband.errors import RebandError
from reband.models import compute_digest, load_model, locate_model, locate_quantized_model
from reband.models.card import GateCard, Policy
from reband.models.gate import PATCH_SIZE
from reband.networks.gate import Gate, prune_weights
from reband.schema import Schema
from reband.training.context import Context
from reband.training.objectives.base import Objective, Restore
from reband.training.objectives.gate_labels import CHUNK_SIZE, Labeller, Labels

MASKED_LOGIT = -30
HALF_COST_WEIGHT = 0.15  # an expert with this weight is charged half of `network_cost`
COLLAGE_PROBABILITY, FILL_PROBABILITY = 0.1, 0.2
LABEL_SHARPNESS = 12  # of the soft labels: an expert whose log error is larger by 1/12 gets 1/e of the probability


class Gating(Schema):
    """Costs and errors are natural logarithms of the mean squared error: 0.023 is 0.1 dB."""

    kind: Literal["gating"] = "gating"
    experts: list[str] = Field(min_length=1)
    sharpening_experts: list[str] = []  # masked in the policy "no-sharpen"
    measurement_sources: list[str] = []  # their blur belongs to the scene, so they do not train the policy "sharpen"
    close_up_sources: list[str] = []  # an image's crops lie within twice their size, so many show one texture alone
    images: int = Field(10_000, ge=1)  # shared among the sources by weight
    crops: int = Field(4, ge=2)  # of each image, that the experts run on
    unlabelled_crops: int = Field(0, ge=0)  # further ones, which share the image's label; against overfitting
    patches: int | None = Field(None, ge=2)  # drawn from all of an image's crops in each step; else as many as `crops`
    tiny_probability: float = Field(0, ge=0, le=1)  # that an image is cut down to below a patch's size
    error_floor: float = Field(1e-5, gt=0)
    harm_weight: float = Field(2, ge=0)  # of the error above the baseline's
    network_cost: float = Field(0.05, ge=0)  # of running one expert
    # Training hedges on the few crops that it sees. A whole image gives more evidence, so its logits are calibrated.
    temperature: float = Field(1, gt=0)
    prior_offsets: dict[str, float] = {}  # added to the logits of these experts

    def start(self, context: Context) -> Objective:
        return GateObjective(self, context)

    def make_card(self, scale: int) -> GateCard:
        """At scale 1 the int8 models' own error decides whether they help. Upscaling errors are far larger than it."""
        policies: list[Policy] = ["default", "fast"] if scale == 1 else ["default", "sharpen", "no-sharpen"]
        return GateCard(experts={name: compute_digest(locate_model(name)) for name in self.experts}, policies=policies)


class GateObjective(Objective):
    def __init__(self, settings: Gating, context: Context) -> None:
        self.settings, self.context, self.gate = settings, context, context.network_as(Gate)
        self.policies, paths = settings.make_card(self.gate.scale).policies, list(map(locate_model, settings.experts))
        self._validate_settings()
        # For each policy: its target among the labels' two, and its outputs among the labeller's.
        policy_paths = [
            list(map(locate_quantized_model, paths)) if policy == "fast" else paths for policy in self.policies
        ]
        distinct_paths = list(dict.fromkeys(path for row in policy_paths for path in row))
        self.outputs = torch.tensor([[0, *(1 + distinct_paths.index(path) for path in row)] for row in policy_paths])
        self.targets = torch.tensor([int(policy == "no-sharpen") for policy in self.policies])
        models = list(map(load_model, distinct_paths))
        self.labeller = Labeller(
            context, self.gate, models, settings.crops, settings.unlabelled_crops, settings.close_up_sources
        )
        self.learner = context.learner(self.gate)
        super().__init__([self.learner])

    def _validate_settings(self) -> None:
        settings, gate, stage = self.settings, self.gate, self.context.stage
        if gate.logit_offsets.shape != (len(self.policies), 1 + len(settings.experts)):
            raise RebandError(f"the gate needs experts = {len(settings.experts)} and policies = {len(self.policies)}")
        for name in settings.experts:
            card = load_model(name).card
            if (card.channels, card.scale) != (gate.channels, gate.scale) or stage.crop % card.size_multiple:
                raise RebandError(f"the expert '{name}' does not fit the gate's channels, scale or crop")
        unknown_names = {*settings.sharpening_experts, *settings.prior_offsets} - {*settings.experts}
        if unknown_names := unknown_names | (
            {*settings.measurement_sources, *settings.close_up_sources} - {*stage.sources}
        ):
            raise RebandError(f"'{min(unknown_names)}' is not among the stage's experts or sources")
        if stage.crop < PATCH_SIZE:
            raise RebandError(f"a gate needs a crop of at least {PATCH_SIZE}, got {stage.crop}")

    def begin(self) -> None:
        settings, sources = self.settings, self.context.stage.sources
        chunks_per_weight = settings.images / CHUNK_SIZE / sum(source.weight for source in sources.values())
        parts = {
            name: self.labeller.label_source(name, math.ceil(source.weight * chunks_per_weight))
            for name, source in sources.items()
        }
        self.labels = Labels.concatenate(list(parts.values()))
        self.validation_labels = {name: self.labeller.label_source(name, 1, held_out=True) for name in sources}
        self.policy_masks = torch.cat(
            [
                torch.tensor(
                    [policy != "sharpen" or name not in settings.measurement_sources for policy in self.policies]
                ).expand(len(labels.crops), -1)
                for name, labels in parts.items()
            ]
        )
        self.gate.temperature.fill_(settings.temperature)
        self.gate.prior_offsets[1:] = torch.tensor([settings.prior_offsets.get(name, 0) for name in settings.experts])
        for name in settings.sharpening_experts if "no-sharpen" in self.policies else []:
            self.gate.logit_offsets[self.policies.index("no-sharpen"), 1 + settings.experts.index(name)] = MASKED_LOGIT

    def step(self, step: int, rng: np.random.Generator) -> float:
        settings, device = self.settings, self.context.device
        indices = torch.from_numpy(rng.integers(len(self.labels.crops), size=self.context.stage.batch))
        crop_indices = torch.from_numpy(rng.random((len(indices), self.labels.crops.shape[1])).argsort())
        crops = self.labels.crops[indices[:, None], crop_indices[:, : settings.patches or settings.crops]]
        patches, grams = _draw_patches(crops, rng), self.labels.grams[indices]
        _augment_batch(patches, grams, rng)
        for index in np.flatnonzero(rng.random(len(patches)) < settings.tiny_probability):
            patches[index] = _mirror_corner(patches[index, 0], rng)
        patches = patches.to(device)
        # The denoisers treat noise along rows and along columns differently, so only the upscalers' labels transpose.
        embeddings = self.gate.embed_images(patches.mT if self.gate.scale > 1 and rng.random() < 0.5 else patches)
        logits, grams = self.gate.compute_logits(embeddings), self._select_grams(grams)
        single_errors = (grams.diagonal(dim1=-2, dim2=-1) + settings.error_floor).log()
        # Pruned weights are what restoring uses, but only unpruned ones have a gradient for an unused expert.
        weights = logits.softmax(-1)
        errors = self._compute_log_errors(torch.stack([weights, prune_weights(weights)]), grams)
        losses = (errors + settings.harm_weight * (errors - single_errors[..., 0]).relu()).mean(0)
        losses = losses + settings.network_cost * (weights / (weights + HALF_COST_WEIGHT))[..., 1:].sum(-1)
        # Two dense auxiliary losses. The soft labels keep an expert's weight from collapsing early in training.
        soft_labels = (self.gate.logit_offsets - LABEL_SHARPNESS * single_errors).softmax(-1)
        losses = losses - 0.2 * (1 - self.context.clock.progress) * (soft_labels * logits.log_softmax(-1)).sum(-1)
        predicted_errors = 3 * self.gate.error_regressor(embeddings) - 7
        regression_loss = functional.smooth_l1_loss(predicted_errors, single_errors[:, 0])
        return self.learner.step_optimizer(losses[self.policy_masks[indices]].mean() + 0.1 * regression_loss)

    def _select_grams(self, grams: Tensor) -> Tensor:
        """(N, policy, 1 + experts, 1 + experts)."""
        selected = grams[:, self.targets[:, None, None], self.outputs[:, :, None], self.outputs[:, None, :]]
        return selected.to(self.context.device)

    def _compute_log_errors(self, weights: Tensor, grams: Tensor) -> Tensor:
        return ((weights[..., None] * grams * weights[..., None, :]).sum((-2, -1)) + self.settings.error_floor).log()

    @torch.no_grad()
    def scores(self) -> dict[str, float]:
        """Of the default policy's blend, with `error_floor` added to each image's error."""
        scores = {}
        for name, labels in self.validation_labels.items():
            patches = _draw_patches(labels.crops, np.random.default_rng(0)).to(self.context.device)
            weights = prune_weights(self.gate.compute_logits(self.gate.embed_images(patches)).softmax(-1))
            errors = self._compute_log_errors(weights, self._select_grams(labels.grams))[:, 0]
            scores[name] = round(-10 / math.log(10) * errors.mean().item(), 2)
        return scores

    def score(self, other: Restore | None = None) -> float:
        weights = [source.weight for source in self.context.stage.sources.values()]
        return float(np.average(list(self.scores().values()), weights=weights))


def _augment_batch(patches: Tensor, grams: Tensor, rng: np.random.Generator) -> None:
    """In place. A part of an image without noise must not stop the rest from being denoised."""
    image_count, patch_count = patches.shape[:2]
    # Jittered contrast blurs the absolute noise level, so the weights follow it gradually.
    means, gains = patches.mean((1, 3, 4), keepdim=True), np.exp(rng.uniform(-0.2, 0.2, (image_count, 1, 1, 1, 1)))
    patches.sub_(means).mul_(torch.from_numpy(gains)).add_(means).clamp_(0, 1)
    for index in np.flatnonzero(rng.random(image_count) < COLLAGE_PROBABILITY):
        other = rng.integers(image_count)
        patches[index, 0], grams[index] = patches[other, -1], grams[index].lerp(grams[other], 1 / patch_count)
    # Borders, masks and saturation. No expert errs on a constant region, so the labels hold.
    for index in np.flatnonzero(rng.random(image_count) < FILL_PROBABILITY):
        value = rng.choice([0, 1, rng.random()])
        for patch in patches[index, : rng.integers(1, patch_count)]:
            region = patch if rng.random() < 0.5 else patch.mT
            region[:, : rng.integers(4, PATCH_SIZE)] = value


def _mirror_corner(patch: Tensor, rng: np.random.Generator) -> Tensor:
    """As restoring pads an icon. The gate learns that so few pixels are little evidence of noise."""
    height, width = rng.integers(3, PATCH_SIZE * 2 // 3, size=2)
    padding = [(0, 0), (0, PATCH_SIZE - height), (0, PATCH_SIZE - width)]
    return torch.from_numpy(np.pad(patch[:, :height, :width].numpy(), padding, mode="symmetric"))


def _draw_patches(crops: Tensor, rng: np.random.Generator) -> Tensor:
    """A random window of each crop, randomly flipped."""
    windows = crops.flatten(0, 1).unfold(2, PATCH_SIZE, 1).unfold(3, PATCH_SIZE, 1)
    tops, lefts = torch.from_numpy(rng.integers(windows.shape[2], size=(2, len(windows))))
    patches = windows[torch.arange(len(windows)), :, tops, lefts].unflatten(0, crops.shape[:2]).float()
    return patches.flip([axis for axis in (-2, -1) if rng.random() < 0.5])
