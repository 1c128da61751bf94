"""Running the bundled gates, which choose blend weights over the bundled models."""

from itertools import cycle
from pathlib import Path

import numpy as np

from reband.models.card import Policy
from reband.models.model import BUNDLED, open_model

GATES = BUNDLED / "gates"
PATCH_SIZE = 28  # that a gate reads
STRIDE = 4  # of its encoder


def get_gate_path(channel_count: int, scale: int) -> Path:
    """For scale 1, 2 or 4. The upscalers take grey as R=G=B."""
    return GATES / f"gate-{'colour' if channel_count == 3 or scale > 1 else 'grey'}-x{scale}.onnx"


def predict_weights(patches: np.ndarray, scale: int, policy: Policy) -> dict[str, float]:
    """The models to run for the image of these (N, C, H, W) patches in [0, 1], with their weights, largest first.

    What the weights lack of 1 goes to the baseline: the input, or its bicubic upscale.
    """
    patches = patches[np.ptp(patches, axis=(2, 3)).any(axis=1)]  # a constant one says nothing about the others
    if not len(patches):
        return {}
    gate = open_model(get_gate_path(patches.shape[1], scale))
    assert gate.card.gate is not None
    windows = _crop_windows(patches, gate.card.channels)
    rows = dict(zip(gate.card.gate.policies, gate(windows)[:, 1:], strict=True))
    weights = rows[policy]
    # The fast policy would add a float model to offset int8's rounding, which takes longer than the default does.
    if policy == "fast" and weights.any():
        shared = weights * rows["default"]
        weights = shared * (weights.sum() / shared.sum()) if shared.any() else rows["default"]
    weights = weights * min(1, patches[:, 0].size / PATCH_SIZE**2)  # less than a patch is little evidence of noise
    ranked = sorted(zip(gate.card.gate.experts, weights.tolist(), strict=True), key=lambda item: -item[1])
    return {name: weight for name, weight in ranked if weight > 0}


def _crop_windows(patches: np.ndarray, channel_count: int) -> np.ndarray:
    """Windows in every phase of the encoder's stride, so that shifting the image does not change the mix of phases."""
    padding = [(0, max(0, PATCH_SIZE + STRIDE - 1 - size)) for size in patches.shape[2:]]
    if np.any(padding):
        patches = np.pad(patches, [(0, 0), (0, 0), *padding], mode="symmetric")
    windows = np.empty((max(len(patches), STRIDE**2), channel_count, PATCH_SIZE, PATCH_SIZE), np.float32)
    for window, patch, (top, left) in zip(windows, cycle(patches), cycle(np.ndindex(STRIDE, STRIDE))):
        window[...] = patch[:, top : top + PATCH_SIZE, left : left + PATCH_SIZE]
    return windows
