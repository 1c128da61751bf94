"""Spectra of 8x8 blocks, from which all else about an image is estimated."""

from functools import cache

import numpy as np

from reband.ops.dct import dct_matrix

BLOCK_SIZE = 8
_DOWN, _ACROSS = np.indices((BLOCK_SIZE, BLOCK_SIZE)).reshape(2, -1)
RADIUS = np.hypot(_DOWN, _ACROSS) / BLOCK_SIZE  # of each coefficient; 1 is the Nyquist frequency
ODD = (_DOWN + _ACROSS) % 2 == 1


def make_band_mask(low: float, high: float = 2) -> np.ndarray:
    return (low <= RADIUS) & (high > RADIUS)


@cache
def _basis() -> np.ndarray:
    return np.kron(dct_matrix(BLOCK_SIZE), dct_matrix(BLOCK_SIZE)).T.astype(np.float32)


def split_blocks(patches: np.ndarray) -> np.ndarray:
    """The whole blocks of (N, C, H, W) patches, as (C, N, block, 64)."""
    count, channels = patches.shape[:2]
    down, across = (size // BLOCK_SIZE for size in patches.shape[2:])
    blocks = patches[..., : down * BLOCK_SIZE, : across * BLOCK_SIZE].reshape(
        count, channels, down, BLOCK_SIZE, across, BLOCK_SIZE
    )
    return blocks.transpose(1, 0, 2, 4, 3, 5).reshape(channels, count, -1, BLOCK_SIZE**2)


def block_spectra(patches: np.ndarray) -> np.ndarray:
    """The DCT of each of them, as (C, block, 64)."""
    # Many small products: one large one would wake BLAS threads, which then spin beside the network's.
    return (split_blocks(patches) @ _basis()).reshape(patches.shape[1], -1, BLOCK_SIZE**2)


def compute_band_power(squares: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Each block's mean over the chosen ones of its 64 squared coefficients."""
    return np.einsum("...k,k->...", squares, chosen / np.float32(chosen.sum()))
