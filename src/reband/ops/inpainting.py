"""Filling single pixels with the values that leave an image least curved."""

import numpy as np

COLOUR_STIFFNESS = 20  # colour varies far more slowly than brightness, so intact channels guide a lost one
TENSION = 1  # a penalty on slope beside that on curvature, against overshoot at edges
ITERATIONS = 30

# The Laplacian applied twice, plus the tension.
_STENCIL = {
    20 + 4 * TENSION: [(0, 0)],
    -8 - TENSION: [(0, 1), (0, -1), (1, 0), (-1, 0)],
    2: [(1, 1), (1, -1), (-1, 1), (-1, -1)],
    1: [(0, 2), (0, -2), (2, 0), (-2, 0)],
}


def inpaint(image: np.ndarray, mask: np.ndarray, low: float = 0, span: float = 1) -> np.ndarray:
    """The values for `image[mask]`, as shares of the range; both are (C, H, W). The work grows with their number."""
    channels, height, width = image.shape
    channel, row, column = np.unravel_index(np.flatnonzero(mask), mask.shape)
    pixels, pixel = np.unique(row * width + column, return_inverse=True)
    unknown = np.zeros((len(pixels), channels), bool)
    unknown[pixel, channel] = True
    row, column = np.divmod(pixels, width)
    whole = unknown.all()  # then the channels do not affect one another
    coupling = np.eye(channels) if whole else COLOUR_STIFFNESS * (np.eye(channels) - 1 / channels) + 1 / channels
    coupling = coupling.astype(np.float32)
    numbers = np.full(height * width, len(pixels), np.int32)
    numbers[pixels] = np.arange(len(pixels))

    # Each tap of the stencil reads known values, which make the right-hand side, or unknown ones.
    pull, links = np.zeros(unknown.shape, np.float32), []
    for weight, offsets in _STENCIL.items():
        for down, across in offsets:
            rows, columns = (row + down).clip(0, height - 1), (column + across).clip(0, width - 1)
            indices = rows * width + columns
            known = (image.reshape(channels, -1).take(indices, axis=1).clip(low, low + span) - low) / span
            pull -= (weight * known * ~mask.reshape(channels, -1).take(indices, axis=1)).T
            others = numbers[indices]
            linked = np.flatnonzero(others < len(pixels))
            links.append((linked, others[linked], np.full(len(linked), weight, np.float32)))
    readers, read, weights = map(np.concatenate, zip(*links, strict=True))

    def curvature(values: np.ndarray) -> np.ndarray:
        sums = [np.bincount(readers, weights * each[read], len(pixels)) for each in values.T.copy()]
        return np.einsum("cp,cd->pd", np.array(sums, np.float32), coupling) * unknown

    values, residual = np.zeros_like(pull), np.einsum("pc,cd->pd", pull, coupling) * unknown
    direction, size = residual.copy(), float(np.square(residual).sum(dtype=float))
    for _ in range(ITERATIONS):  # conjugate gradients
        if np.abs(residual).max(initial=0) < 0.01:
            break
        change = curvature(direction)
        step = size / float((direction * change).sum(dtype=float))
        values += step * direction
        residual -= step * change
        size, before = float(np.square(residual).sum(dtype=float)), size
        direction = residual + size / before * direction
    return values[pixel, channel].clip(0, 1)
