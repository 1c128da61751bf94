"""Finding pixels that say nothing of the scene: salt and pepper, hot pixels and dead ones.

Images are (..., C, H, W), with their range from 0 to 1.
"""

import math
from dataclasses import dataclass

import numpy as np

from reband.estimation.noise import Noise

JUMP = 0.25  # an impulse lies this far from its surroundings
MIN_PIXEL_COUNT = 400  # fewer, as an icon has, cannot show that they are independent
TAIL_WIDTH = 0.2
MIN_RATE = 0.001  # rarer impulses are found one by one, as defects
MAX_RATE = 0.35  # at each end
DEFECT_JUMP = 0.12
DEFECT_DEVIATIONS = 8
CHUNK = 30_000  # values; they stay in the cache
WINGS = 0.05  # optics leave more than this share of a point's light in each nearest pixel

_DOWN, _ACROSS = np.indices((5, 5)).reshape(2, -1) - 2
_NEAREST = abs(_DOWN) + abs(_ACROSS) == 1
_OUTER = np.maximum(abs(_DOWN), abs(_ACROSS)) == 2
_AROUND = (_DOWN != 0) | (_ACROSS != 0)


@dataclass(frozen=True)
class Impulses:
    """The shares of all values that were thrown to the two ends of the range."""

    pepper: float = 0
    salt: float = 0
    whole_pixels: bool = False  # all of a pixel's channels are hit together

    def __bool__(self) -> bool:
        return bool(self.pepper or self.salt)

    def mask(self, images: np.ndarray) -> np.ndarray:
        """Values at an affected end, except where so many meet or line up that they must be the scene's own."""
        found = np.zeros(images.shape, bool)
        for rate, values in ((self.pepper, images <= 0), (self.salt, images >= 1)):
            if rate:
                at_end = np.asarray(values.all(axis=-3, keepdims=True)) if self.whole_pixels else values
                scattered = at_end & ~_find_lines(at_end, max(4, math.ceil(math.log(2e-7, rate))))
                found |= scattered & (_box_sum(at_end.astype(np.uint8)) <= min(8, 4 + 33 * rate))
        return found


def find_impulses(patches: np.ndarray) -> Impulses:
    """Clipped noise reaches the ends too, but falls just short of them as often; strokes and highlights are joined."""
    if patches[:, 0].size < MIN_PIXEL_COUNT:
        return Impulses()
    ends = [patches <= 0, patches >= 1]
    ordinary = ~(ends[0] | ends[1])
    if not MIN_RATE < 1 - np.count_nonzero(ordinary) / ordinary.size < 0.99 or _are_few_photons(patches):
        return Impulses()
    values = np.where(ordinary, patches, np.float32(0))
    neighbours = _box_sum(ordinary.astype(np.uint8)) - ordinary
    expected = (_box_sum(values) - values) / np.maximum(neighbours, 1)
    rates, hits = [0.0, 0.0], np.zeros(patches.shape, bool)
    for end, at_end in enumerate(ends):
        distance, towards = abs(end - expected) * (neighbours > 0), (patches - expected) * (2 * end - 1)
        usual = abs(towards[ordinary & (distance > JUMP)][::7])
        # Four deviations of the noise, or a pixel without a photon would be pepper.
        jump = max(JUMP, 4 * 1.48 * np.median(usual)) if usual.size else JUMP
        # Strong noise leaves little room beyond `jump`, so its tail is counted from nearer.
        is_in_tail = towards > (jump - TAIL_WIDTH if jump > 2 * JUMP else jump)
        fewest = max(8, 2 * int(np.count_nonzero(ordinary & is_in_tail)))
        if np.count_nonzero(at_end & (distance > jump)) <= fewest:
            continue
        lines = _find_lines(at_end, 7)
        far, at_end = (distance > jump) & ~lines, at_end & ~lines
        count = int(np.count_nonzero(hit := far & at_end))
        rate = count / max(1, int(np.count_nonzero(far)))
        if count > fewest and MIN_RATE < rate < MAX_RATE and _are_independent(hit, at_end, far, rate):
            rates[end] = rate
            hits |= hit
    whole = (hits & (ends[0].all(axis=1, keepdims=True) | ends[1].all(axis=1, keepdims=True))).sum() > 0.9 * hits.sum()
    return Impulses(rates[0], rates[1], bool(whole))


def _are_few_photons(patches: np.ndarray) -> bool:
    """A few evenly spaced levels, most of them none or one."""
    levels, counts = np.unique(patches.ravel()[:: 1 + patches.size // 4096], return_counts=True)
    if not 2 < len(levels) <= 12:
        return False
    return bool(np.isclose(levels[2] - levels[1], levels[1] - levels[0]) and counts[:2].min() > counts[2])


def _are_independent(hit: np.ndarray, at_end: np.ndarray, far: np.ndarray, rate: float) -> bool:
    """Chance neither joins impulses, nor keeps them apart as a dither does, nor spares whole patches."""
    count = np.count_nonzero(hit)
    joined = ((_box_sum(at_end.astype(np.uint8)) - at_end) * hit).sum() / (8 * count)
    hits, chances = (np.count_nonzero(each.reshape(len(hit), -1), axis=1) for each in (hit, far))
    excess = ((hits - rate * chances) ** 2).sum() / count / hit.shape[1]
    return bool(0.4 * rate - 0.002 < joined < 1.5 * rate + 0.05 and excess < 4)


def measure_stroke_contrast(image: np.ndarray) -> float:
    """How far the image's own one-pixel strokes stand out, leaving aside the rarest."""
    steps = np.diff(image)
    ridges = np.minimum(abs(steps[..., 1:]), abs(steps[..., :-1])) * (steps[..., 1:] * steps[..., :-1] < 0)
    return float(np.partition(ridges, place := int(0.997 * ridges.size), axis=None)[place])


def find_defects(
    image: np.ndarray, noise: Noise, strokes: float, low: float = 0, span: float = 1
) -> tuple[np.ndarray, ...]:
    """The indices of isolated pixels, in a (C, H, W) image from `low` to `low + span`, that no lens could have made.

    They stand far outside the noise, the contrast of the image's thin `strokes`, and all their neighbours, which
    show no trace of them. Neighbours that are all equal belong to a drawing, where a dot is meant.
    """
    flat, jump, indices = image.ravel(), span * max(DEFECT_JUMP, 2 * strokes), []
    for start in range(0, flat.size, CHUNK):
        steps = np.diff(flat[start : start + CHUNK + 2])
        steep = np.abs(steps, out=steps) > jump
        indices.append(start + 1 + np.flatnonzero(steep[1:] & steep[:-1]))
    channel, row, column = np.unravel_index(np.concatenate(indices), image.shape)
    inside = (row >= 2) & (row < image.shape[1] - 2) & (column >= 2) & (column < image.shape[2] - 2)
    channel, row, column = channel[inside], row[inside], column[inside]
    value, left, right, above, below = (
        image[channel, row + down, column + across] for down, across in ((0, 0), (0, -1), (0, 1), (-1, 0), (1, 0))
    )
    likely = np.abs(value - left) > 2 * np.ptp([left, right, above, below], axis=0)
    channel, row, column = channel[likely], row[likely], column[likely]
    windows = (image[channel[:, None], row[:, None] + _DOWN, column[:, None] + _ACROSS] - np.float64(low)) / span
    value, around, ground = windows[:, 12], windows[:, _AROUND], windows[:, _OUTER].mean(axis=1)
    excess, spread = value - ground, np.ptp(around, axis=1)
    # The noise at the brighter level, as one photon in the dark is a isolated pixel too.
    deviation = noise.deviation(np.maximum(value, ground))
    defect = (abs(excess) > np.maximum(2.5 * spread, DEFECT_DEVIATIONS * deviation)) & (spread > 0)
    wings = (windows[:, _NEAREST].mean(axis=1) - ground) * np.sign(excess)
    defect &= wings < np.minimum(WINGS * abs(excess), np.ptp(windows[:, _OUTER], axis=1))
    defect &= around.max(axis=1) < 1  # a blown highlight hides how uneven the neighbours are
    return channel[defect], row[defect], column[defect]


def _find_lines(mask: np.ndarray, length: int) -> np.ndarray:
    """Whatever belongs to a straight run of this length."""
    height, width = mask.shape[-2:]
    padded, found = np.pad(mask, [(0, 0)] * (mask.ndim - 2) + [(length, length)] * 2), []
    for down, across in ((0, 1), (1, 0), (1, 1), (1, -1)):
        indices = [np.s_[..., length + step * down :, length + step * across :] for step in range(length)]
        starts, covered = mask.copy(), np.zeros_like(padded)
        for place in indices:
            starts &= padded[place][..., :height, :width]
        for place in indices if starts.any() else []:
            covered[place][..., :height, :width] |= starts
        found.append(covered[indices[0]][..., :height, :width])
    return found[0] | found[1] | found[2] | found[3]


def _box_sum(images: np.ndarray) -> np.ndarray:
    """Over 3x3 pixels, with the edges repeated."""
    padded = np.pad(images, [(0, 0)] * (images.ndim - 2) + [(1, 1)] * 2, mode="edge")
    rows = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    return rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]
