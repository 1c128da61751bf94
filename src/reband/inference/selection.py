"""Which models a channel group gets, and with which weights."""

from dataclasses import replace

import numpy as np

from reband.classical import CLASSICAL, load_classical
from reband.errors import RebandError
from reband.estimation.degradation import DegradationEstimate
from reband.image.channels import ChannelGroup
from reband.inference.settings import Settings
from reband.models import Model, load_model, locate_model, locate_quantized_model
from reband.models.card import Policy
from reband.models.gate import predict_weights
from reband.models.registry import CLEAN_UPSCALERS, Role, get_general_model, get_role

Weights = dict[str, float]  # of the models in one blend, by name, largest first; the baseline has the remainder


def resolve_scale(settings: Settings) -> int:
    """An upscaling model brings its own scale."""
    if settings.model in CLASSICAL:
        load_classical(settings.model)  # refuses here if its extra is missing
    elif settings.model and (own := load_model(settings.model).card.scale) and settings.scale == 1:
        return own
    return int(settings.scale)


def resolve_settings(settings: Settings, group: ChannelGroup) -> Settings:
    """With what the group's file and type decide: no sharpening of measurement data, and no int8 above 8 bits."""
    if settings.sharpen and resolve_scale(settings) == 1:
        raise RebandError(f"sharpen needs a scale above 1, and model {settings.model!r} does not upscale")
    if settings.sharpen is None and group.is_measurement:
        settings = replace(settings, sharpen=False)
    if settings.quality == "fast" and group.source.itemsize > 1:
        settings = replace(settings, quality="balanced")
    return settings


def select_blends(settings: Settings, patches: np.ndarray, estimate: DegradationEstimate) -> list[tuple[int, Weights]]:
    """The blends that run in turn, each with its scale. The gate reads the (N, C, H, W) `patches`."""
    scale, blends = resolve_scale(settings), []
    if settings.model:
        blends.append(
            (1 if settings.model in CLASSICAL else load_model(settings.model).card.scale, {settings.model: 1.0})
        )
    reached = blends[0][0] if blends else 1
    while reached < scale or not blends:
        # For 5 to 8, doubling first leaves the second model a quarter of the pixels.
        step = 1 if scale == 1 else 4 if 2 * reached < scale <= 4 * reached else 2
        if not blends:
            weights = _run_gate(settings, patches, estimate, step)
        elif settings.model and settings.sharpen in (None, True):  # a named model may leave noise or blur
            weights = {get_general_model(True, step): 1.0}
        else:
            weights = {CLEAN_UPSCALERS[step]: 1.0}
        blends.append((step, weights))
        reached *= step
    return blends


def _run_gate(settings: Settings, patches: np.ndarray, estimate: DegradationEstimate, scale: int) -> Weights:
    weights = predict_weights(patches, scale, _select_policy(settings, scale))
    if settings.quality != "best":
        return weights
    sigma = estimate.noise.sigma
    large_models = {name: role.large_model for name in weights if sigma < (role := get_role(name)).max_large_sigma}
    return {large_models.get(name) or name: weight for name, weight in weights.items()}


def _select_policy(settings: Settings, scale: int) -> Policy:
    if scale == 1:
        return "fast" if settings.quality == "fast" else "default"
    return "default" if settings.sharpen is None else "sharpen" if settings.sharpen else "no-sharpen"


def select_self_ensemble(settings: Settings, name: str, is_8_bit: bool) -> tuple[int, Model | None]:
    """The number of orientations to average, and the quantized model that runs all but the first, if one must."""
    if settings.quality != "best" or settings.model in CLASSICAL:
        return 1, None
    role = Role() if settings.model else get_role(name)
    if not role.needs_quantized_ensemble:
        return role.ensemble_size, None
    return (role.ensemble_size, load_model(locate_quantized_model(locate_model(name)))) if is_8_bit else (1, None)
