"""Colour as brightness and two differences. The basis is orthonormal, so white noise keeps its level."""

import numpy as np

OPPONENT = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]], np.float32) / np.sqrt([[3], [2], [6]], dtype=np.float32)


def to_opponent(channels: np.ndarray) -> np.ndarray:
    """For RGB along the first axis; grey stays as it is."""
    return np.einsum("dc,c...->d...", OPPONENT, channels) if len(channels) == 3 else channels
