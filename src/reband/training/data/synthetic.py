"""Scenes that photographs lack. Without them a network takes saturated patterns and bright points for noise."""

import numpy as np

from reband.degrade.blur import gaussian_blur

SIDE = 192
_BAYER = np.array([[0, 2], [3, 1]])


def graphics(rng: np.random.Generator) -> np.ndarray:
    """Overlapping hard-edged shapes, filled as in charts, screenshots and line art. (H, W, 3) in [0, 1]."""
    palette = rng.random((rng.integers(2, 9), 3))
    palette = np.where(rng.random((len(palette), 1)) < 0.5, palette.round(), palette)
    if rng.random() < 0.4:
        palette[:2] = [[0], [1]]
    image = np.ones((SIDE, SIDE, 1)) * rng.choice(palette)
    for size in np.sort(np.exp(rng.uniform(np.log(4), np.log(SIDE), rng.integers(10, 60))))[::-1]:
        top, left = rng.integers(SIDE, size=2) - size / 2
        box = image[max(0, int(top)) : int(top + size) + 1, max(0, int(left)) : int(left + size) + 1]
        y, x = np.indices(box.shape[:2])
        angle = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)])
        along = (x - x.mean()) * np.cos(angle) + (y - y.mean()) * np.sin(angle)
        across = (y - y.mean()) * np.cos(angle) - (x - x.mean()) * np.sin(angle)
        radius, stroke = np.hypot(along, across * rng.uniform(1, 2)), rng.uniform(0.5, 2)
        shapes = [x >= 0, x >= 0, along > 0, radius < size / 2, abs(radius - size / 3) < stroke, abs(along) < stroke]
        inside = shapes[rng.integers(len(shapes))]
        box[inside] = _fill(along, palette, rng)[inside]
    return image


def patterns(rng: np.random.Generator) -> np.ndarray:
    """One fill over the whole frame, as in a test chart. Its rulings resemble streaks, and must stay."""
    palette = rng.permutation([[0.0] * 3, [1.0] * 3]) if rng.random() < 0.5 else rng.random((2, 3))
    y, x = np.indices((SIDE, SIDE))
    angle, period = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)]), rng.choice([1, 1, 2, 3])
    along = x * np.cos(angle) + y * np.sin(angle)
    return palette[(along.round() // period % 2).astype(int)] if rng.random() < 0.7 else _fill(along, palette, rng)


def _fill(along: np.ndarray, palette: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    y, x = np.mgrid[: along.shape[0], : along.shape[1]]
    period, (first, second) = int(rng.integers(1, 9)), rng.permutation(palette)[:2]
    match rng.integers(8):
        case 0:
            blend = (along - along.min()) / (np.ptp(along) + 1)
        case 1:
            blend = along // (period + 1) % 2
        case 2:
            blend = (x // period + y // period) % 2
        case 3:  # pixel art
            return palette[rng.integers(len(palette), size=along.shape)[y // (period + 2), x // (period + 2)]]
        case 4:
            blend = _lettering(y // (1 + period // 4), x // (1 + period // 4), rng)
        case 5 if period < 5:  # rulings, down to one pixel
            blend = (x if period % 2 else y) // ((period + 1) // 2) % 2
        case _:
            blend = np.zeros(along.shape)
    return first + blend[..., None] * (second - first)


def _lettering(y: np.ndarray, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rows of glyphs, each a random choice of strokes in a cell of 7 by 10 pixels."""
    row, column = y % 10, x % 7
    strokes = [row == 0, row == 3, row == 6, column == 0, column == 4, row == column + 1, row == 5 - column]
    chosen = rng.random((len(strokes), y.max() // 10 + 1, x.max() // 7 + 1)) < 0.4
    return (np.array(strokes) & chosen[:, y // 10, x // 7]).any(axis=0) & (row < 7) & (column < 5)


def sprites(rng: np.random.Generator) -> np.ndarray:
    """Pixel art: small flat shapes from a palette, with outlines, ordered dithering and one-pixel details."""
    palette = rng.random((rng.integers(3, 17), 3))
    y, x = np.indices((SIDE, SIDE))
    dither_thresholds = (4 * _BAYER[y % 2, x % 2] + _BAYER[y // 2 % 2, x // 2 % 2] + 0.5) / 16
    indices, dither_fraction = np.zeros((SIDE, SIDE), int), rng.uniform(0, 0.6)
    for radius in np.sort(np.exp(rng.uniform(np.log(2), np.log(50), rng.integers(40, 300))))[::-1]:
        offsets = abs(y - rng.integers(SIDE)), abs(x - rng.integers(SIDE)) * rng.uniform(0.3, 2)
        distances = (np.maximum, np.hypot, np.add)[rng.integers(3)](*offsets)
        first, second, outline = rng.integers(len(palette), size=3)
        level = (rng.choice([0.25, 0.5, 0.5]), distances / radius)[rng.integers(2)] * (rng.random() < dither_fraction)
        indices[distances < radius + (rng.random() < 0.4)] = outline
        indices = np.where(distances < radius, np.where(level > dither_thresholds, second, first), indices)
    dots = rng.random(indices.shape) < np.exp(rng.uniform(np.log(0.001), np.log(0.03)))
    return palette[np.where(dots, rng.integers(len(palette), size=indices.shape), indices)]


def spots(rng: np.random.Generator) -> np.ndarray:
    """Points, filaments and haze on a dark ground, as in a micrograph or a star field."""
    light = np.zeros((3, 1, SIDE, SIDE))
    count = int(np.exp(rng.uniform(np.log(10), np.log(1500))))
    light[0, 0, *rng.integers(SIDE, size=(2, count))] = np.exp(rng.uniform(-3, 0, count))
    for _ in range(rng.choice([0, 10, 50])):
        heading = rng.uniform(0, 7) + np.cumsum(rng.normal(0, 0.03, rng.integers(50, 600)))
        path = rng.uniform(0, SIDE, (2, 1)) + np.cumsum([np.sin(heading), np.cos(heading)], axis=1) / 4
        np.add.at(light[1, 0], tuple(path.astype(int) % SIDE), rng.uniform(0.2, 1))
    light[2] = rng.random((SIDE, SIDE)) < 0.002
    sharpness = np.exp(rng.uniform(np.log(0.5), np.log(2.5)))
    groups = gaussian_blur(light, np.array([sharpness, max(sharpness, 0.9), rng.uniform(4, 15)]))[:, 0]
    groups /= groups.max(axis=(1, 2), keepdims=True) + 1e-9
    tints = rng.uniform(0.3, 1, (3, 3)) * [[1], [rng.random()], [rng.random() ** 3]]
    return (groups.transpose(1, 2, 0) @ tints + rng.uniform(0, 0.05)).clip(0, 1)


def cells(rng: np.random.Generator) -> np.ndarray:
    """Stained fibres, organelles, nuclei and cytoplasm, through a microscope's sharp core and wide halo."""
    body = _clouds(rng.uniform(12, 35), rng)
    stains = [_fibres(rng), _organelles(rng), _nuclei(rng), (body + rng.uniform(-0.3, 1)).clip(0, 0.3)]
    shares = rng.dirichlet([0.45, 0.45, 0.3, 0.3])
    # Fibres and organelles crowd in some places, and no stain is even.
    crowding = 1 / (1 + np.exp(-rng.uniform(0, 5) * (body + rng.uniform(-0.5, 1))))
    light = sum(
        share * stain / (np.quantile(stain, 0.98) + stain.max() / 20 + 1e-9) * (crowding if number < 2 else 1)
        for number, (share, stain) in enumerate(zip(shares, stains, strict=True))
    ) * np.exp(0.5 * rng.random() ** 2 * _clouds(1, rng) + rng.uniform(0, 0.35) * _clouds(rng.uniform(2, 8), rng))
    core = np.exp(rng.uniform(np.log(0.7), np.log(2.6)))
    image = sum(
        weight * _blurred(light, core * wider)
        for weight, wider in zip(rng.dirichlet([3, 1, 1]), (1, 2.5, 7), strict=True)
    )
    return (image / (np.quantile(image, 0.9995) + 1e-9)).clip(0, 1)[..., None]


def _blurred(plane: np.ndarray, sigma: float) -> np.ndarray:
    return gaussian_blur(plane[None, None], np.array([sigma]))[0, 0]


def _clouds(size: float, rng: np.random.Generator) -> np.ndarray:
    field = _blurred(rng.standard_normal((SIDE, SIDE)), size)
    return (field - field.mean()) / field.std()


def _strands(headings: np.ndarray, length: float, curling: float, rng: np.random.Generator) -> np.ndarray:
    plane = np.zeros((SIDE, SIDE))
    for first in headings:
        heading = first + np.cumsum(rng.normal(0, curling, 1 + int(4 * rng.exponential(length))))
        path = rng.uniform(0, SIDE, (2, 1)) + np.cumsum([np.sin(heading), np.cos(heading)], axis=1) / 4
        np.add.at(plane, tuple(path.astype(int) % SIDE), np.exp(rng.normal(0, 0.6)))
    return plane


def _fibres(rng: np.random.Generator) -> np.ndarray:
    headings = rng.normal(rng.uniform(0, 7), rng.choice([0.1, 0.3, 2]), rng.integers(15, 200))
    return _strands(headings, 70, rng.uniform(0.001, 0.02), rng)


def _organelles(rng: np.random.Generator) -> np.ndarray:
    headings = rng.normal(rng.uniform(0, 7), rng.choice([0.4, 3]), rng.integers(40, 500))
    return _blurred(_strands(headings, rng.choice([1, 6, 20]), rng.uniform(0.03, 0.15), rng), rng.uniform(0.3, 1.3))


def _nuclei(rng: np.random.Generator) -> np.ndarray:
    size, plane = np.exp(rng.uniform(np.log(6), np.log(50))), np.zeros((SIDE, SIDE))
    y, x = np.indices(plane.shape) + size / 12 * np.array([_clouds(size / 2, rng) for _ in range(2)])
    for top, left in rng.uniform(0, SIDE, (1 + int(rng.random() * (SIDE / size) ** 2 / 6), 2)):
        plane[np.hypot((y - top) * rng.uniform(1, 1.5), (x - left) * rng.uniform(1, 1.5)) < size] = rng.uniform(0.4, 1)
    return plane


GENERATORS = {"graphics": graphics, "patterns": patterns, "sprites": sprites, "spots": spots, "cells": cells}
