"""The trace of a codec's blocks in (N, 1, H, W) patches of brightness, which start on multiples of 8."""

import numpy as np

from reband.estimation.blocks import BLOCK_SIZE, block_spectra, compute_band_power, make_band_mask
from reband.estimation.roughness import UINT8_STEP
from reband.ops.dct import dct_matrix

BLOCKY = 0.35  # the log of how much more detail lies across the grid than within it
FINELY_BLOCKY = 0.2  # the same for WebP's grid
HALF = BLOCK_SIZE // 2


def find_grid_offset(patches: np.ndarray) -> tuple[int, int]:
    """The row and column at which JPEG's grid starts, which cropping, turning or a screenshot moves. Else (0, 0)."""
    if min(patches.shape[2:]) < 3 * BLOCK_SIZE:
        return 0, 0
    top, left = _grid_start(patches.mT), _grid_start(patches)
    if (top or left) and (shifted := _measure_blockiness(patches[..., top:, left:]) - _by_chance(patches)) > 0:
        return (top, left) if shifted > _measure_blockiness(patches) else (0, 0)
    return 0, 0


def shows_blocks(patches: np.ndarray, offset: tuple[int, int]) -> bool:
    if min(patches.shape[2:]) < 2 * BLOCK_SIZE:
        return False
    return _measure_blockiness(patches[..., offset[0] :, offset[1] :]) > BLOCKY + any(offset) * _by_chance(patches)


def _measure_blockiness(patches: np.ndarray) -> float:
    within, across = (
        compute_band_power(np.log(block_spectra(part) ** 2 + (UINT8_STEP / 2) ** 2), make_band_mask(0.4)).mean()
        for part in (patches[..., :-HALF, :-HALF], patches[..., HALF:, HALF:])
    )
    return float(across - within)


def shows_small_blocks(patches: np.ndarray) -> bool:
    """Lossy WebP's are half as wide as JPEG's."""
    if min(patches.shape[2:]) < 2 * BLOCK_SIZE:
        return False
    shift = HALF // 2
    within, across = _small_detail(patches[..., :-shift, :-shift]), _small_detail(patches[..., shift:, shift:])
    return across - within > FINELY_BLOCKY + _by_chance(patches)


def _by_chance(patches: np.ndarray) -> float:
    """In a few patches, the scene's own edges can lie on a grid."""
    return float(0.5 / len(patches) ** 0.5)


def _small_detail(patches: np.ndarray) -> float:
    down, across = (size // HALF for size in patches.shape[2:])
    blocks = patches[..., : down * HALF, : across * HALF].reshape(-1, HALF, across, HALF).swapaxes(1, 2)
    basis = np.kron(dct_matrix(HALF), dct_matrix(HALF))[1:].T.astype(np.float32)
    return float(np.log((blocks.reshape(len(patches), -1, HALF**2) @ basis) ** 2 + (UINT8_STEP / 2) ** 2).mean())


def _grid_start(patches: np.ndarray) -> int:
    """The column, of the first eight, at which smooth slopes are broken most."""
    breaks = np.log(np.diff(patches, 3) ** 2 + UINT8_STEP**2).mean(axis=(0, 1, 2))
    columns = (np.arange(len(breaks)) + 2) % BLOCK_SIZE
    return int(np.argmax(np.bincount(columns, breaks) / np.bincount(columns)))
