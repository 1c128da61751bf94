"""The orthonormal 2-D DCT-II, as a pair of matrix products."""

from functools import lru_cache

import numpy as np

from reband.ops.arrays import Array, as_array_like


@lru_cache(maxsize=16)
def dct_matrix(size: int) -> np.ndarray:
    frequency, position = np.ogrid[:size, :size]
    matrix: np.ndarray = np.sqrt(2 / size) * np.cos(np.pi * frequency * (position + 0.5) / size)
    matrix[0] /= np.sqrt(2)
    return matrix


class Dct:
    """The transform of the last two axes, for arrays of one size, type and device."""

    def __init__(self, reference: Array) -> None:
        matrices = [dct_matrix(size) for size in reference.shape[-2:]]
        self._vertical, self._horizontal = (as_array_like(matrix, reference) for matrix in matrices)
        # Copies, as NumPy multiplies by a transposed view more slowly.
        self._vertical_t, self._horizontal_t = (as_array_like(matrix.T.copy(), reference) for matrix in matrices)

    def forward(self, images: Array) -> Array:
        return self._vertical @ _along_rows(images, self._horizontal_t)

    def inverse(self, coefficients: Array) -> Array:
        return self._vertical_t @ _along_rows(coefficients, self._horizontal)


def _along_rows(images: Array, matrix: Array) -> Array:
    """As one large product, which NumPy spreads over its threads."""
    return (images.reshape(-1, images.shape[-1]) @ matrix).reshape(images.shape)


def dct(images: Array) -> Array:
    return Dct(images).forward(images)


def idct(coefficients: Array) -> Array:
    return Dct(coefficients).inverse(coefficients)
