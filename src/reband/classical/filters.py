"""The median and Wiener filters: the very layers of `networks.filters`, as exported model files."""

from pathlib import Path

import numpy as np

from reband.classical.wrapper import Method, each_channel, stabilised
from reband.models import load_model


def _filtered(name: str, plane: np.ndarray) -> np.ndarray:
    model = load_model(Path(__file__).with_name(f"{name}.onnx"))
    # Strips, because the median's graph holds 25 copies of its input.
    strips = [(max(0, top - 5), top) for top in range(0, len(plane), 128)]
    return np.concatenate(
        [model(plane[None, None, start : top + 130])[0, 0, top - start :][:128] for start, top in strips]
    )


MEDIAN = Method(lambda image, noises: np.stack([_filtered("median", plane) for plane in image]), margin=2)
WIENER = Method(stabilised(each_channel(lambda plane, sigma: _filtered("wiener", plane))), margin=2)
