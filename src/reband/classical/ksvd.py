"""K-SVD denoising (Elad and Aharon, 2006), with a dictionary learnt from each tile."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from reband.classical.patches import Cell, aggregate, in_parallel, kernel
from reband.classical.wrapper import Method, each_channel, stabilised

SIDE = 8
MOST_ATOMS = 32  # for one patch
TRAINING_PATCHES = 65_000
TOLERANCE = SIDE**2 * 1.15**2


def ksvd(noisy: np.ndarray, sigma: float) -> np.ndarray:
    atoms = _learn(noisy, iterations=5 if sigma <= 5 else 10)

    def estimate(cell: Cell) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        patches = cell.patches(noisy)
        residuals = code(atoms, patches - patches.mean(axis=1, keepdims=True))[2]
        yield patches - residuals, np.ones(len(patches), np.float32)

    sums, counts = aggregate(estimate, (1, *noisy.shape), SIDE, size=64)
    return (noisy + 0.034 * sigma * sums[0]) / (1 + 0.034 * sigma * counts[0])


def overcomplete_dct() -> np.ndarray:
    waves = np.cos(np.pi * np.outer(np.arange(2 * SIDE), np.arange(SIDE)) / (2 * SIDE))
    waves[1:] -= waves[1:].mean(axis=1, keepdims=True)
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)
    return np.kron(waves, waves).astype(np.float32)


def _learn(noisy: np.ndarray, iterations: int) -> np.ndarray:
    windows = sliding_window_view(noisy, (SIDE, SIDE))
    count = windows.shape[0] * windows.shape[1]
    chosen = np.random.default_rng(0).choice(count, min(count, TRAINING_PATCHES), replace=False)
    patches = windows[np.divmod(chosen, windows.shape[1])].reshape(-1, SIDE**2)
    patches -= patches.mean(axis=1, keepdims=True)
    patches = patches[np.square(patches).sum(axis=1) > TOLERANCE]  # the others use no atom
    atoms = overcomplete_dct()
    for _ in range(iterations if len(patches) else 0):
        parts = in_parallel(partial(code, atoms), np.array_split(patches, -(-len(patches) // 2048)))
        used, amounts, residuals = map(np.concatenate, zip(*parts, strict=True))
        slots = np.flatnonzero(used >= 0)
        owners = used.ravel()[slots]
        uses = np.bincount(owners, minlength=len(atoms))
        _update_atoms(atoms, residuals, amounts.ravel(), slots[owners.argsort(kind="stable")], uses)
        idle = np.flatnonzero((uses <= 3) | (abs(np.tril(atoms @ atoms.T, -1)) > 0.99).any(axis=1))[: len(patches)]
        worst = patches[np.square(residuals).sum(axis=1).argsort()[::-1][: len(idle)]]
        atoms[idle] = worst / np.linalg.norm(worst, axis=1, keepdims=True)
    return atoms


def code(atoms: np.ndarray, patches: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Orthogonal matching pursuit: each patch's atoms (-1 for none), their amounts, and what is left."""
    return _pursue(atoms, atoms @ atoms.T, patches, patches @ atoms.T)


@kernel
def _pursue(
    atoms: np.ndarray, gram: np.ndarray, patches: np.ndarray, products: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    used, amounts = np.full((len(patches), MOST_ATOMS), -1, np.int16), np.zeros((len(patches), MOST_ATOMS), np.float32)
    residuals, basis = patches.copy(), np.empty((MOST_ATOMS, len(atoms)), np.float32)
    for number in range(len(patches)):
        left, amount, chosen, residual = products[number], amounts[number], used[number], residuals[number]
        error, count = np.float32(0), 0
        for value in residual:
            error += value * value
        while error > TOLERANCE and count < MOST_ATOMS:
            best, largest = 0, np.float32(0)
            for atom in range(len(atoms)):
                if abs(left[atom]) > largest:
                    best, largest = atom, abs(left[atom])
            # A row of `basis` is a chosen atom, made orthogonal to the earlier ones, times every atom.
            row = basis[count]
            for atom in range(len(atoms)):
                row[atom] = gram[best, atom]
            for earlier in range(count):
                overlap = basis[earlier, best]
                for atom in range(len(atoms)):
                    row[atom] -= overlap * basis[earlier, atom]
            if row[best] < 1e-4:
                break
            scale = np.float32(1) / np.sqrt(row[best])
            step = left[best] * scale
            for atom in range(len(atoms)):
                row[atom] *= scale
                left[atom] -= step * row[atom]
            chosen[count], amount[count] = best, step
            error -= step * step
            count += 1
        for slot in range(count - 1, -1, -1):
            for later in range(slot + 1, count):
                amount[slot] -= basis[slot, chosen[later]] * amount[later]
            amount[slot] /= basis[slot, chosen[slot]]
            share, vector = amount[slot], atoms[chosen[slot]]
            for place in range(len(residual)):
                residual[place] -= share * vector[place]
    return used, amounts, residuals


@kernel
def _update_atoms(
    atoms: np.ndarray, residuals: np.ndarray, amounts: np.ndarray, slots: np.ndarray, uses: np.ndarray
) -> None:
    """One power iteration, from the atom as it is, stands for each rank-1 SVD. `slots` are sorted by atom."""
    start, length = 0, atoms.shape[1]
    for atom in range(len(atoms)):
        own, old, new = slots[start : start + uses[atom]], atoms[atom], np.zeros(length, np.float32)
        start += uses[atom]
        for slot in own:
            residual, amount = residuals[slot // MOST_ATOMS], amounts[slot]
            for place in range(length):
                residual[place] += amount * old[place]
                new[place] += amount * residual[place]
        norm = np.float32(0)
        for value in new:
            norm += value * value
        for place in range(length if norm > 0 else 0):
            old[place] = new[place] / np.sqrt(norm)
        for slot in own:
            residual, amount = residuals[slot // MOST_ATOMS], np.float32(0)
            for place in range(length):
                amount += residual[place] * old[place]
            for place in range(length):
                residual[place] -= amount * old[place]


KSVD = Method(stabilised(each_channel(ksvd)), margin=8)
