"""What is wrong with an image, from a sample of its patches."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from reband.estimation.blocks import (
    BLOCK_SIZE,
    ODD,
    RADIUS,
    block_spectra,
    compute_band_power,
    make_band_mask,
    split_blocks,
)
from reband.estimation.compression import find_grid_offset, shows_blocks, shows_small_blocks
from reband.estimation.impulses import Impulses, find_defects, find_impulses, measure_stroke_contrast
from reband.estimation.noise import HIGH, LOW, SILENT, Noise, fit_noise
from reband.estimation.roughness import UINT8_STEP, Roughness
from reband.ops.color import to_opponent
from reband.ops.inpainting import inpaint

SUBSAMPLE_COUNT = 32  # enough for what shows in every one
MAX_DEFECT_FRACTION = 0.001  # more isolated pixels than this share are the scene's own
MIN_BLOCK_COUNT = 24


@dataclass(frozen=True)
class DegradationEstimate:
    """Levels are shares of the image's range."""

    patches: np.ndarray  # (N, channel, H, W), with the impulses repaired
    spectra: np.ndarray  # (channel, block, 64) of those
    clipped: tuple[bool, bool]
    impulses: Impulses
    noise: Noise  # of the grey or the green channel, at high frequencies
    strokes: float = 0  # the contrast of its own one-pixel lines
    isolated_pixels: float = 0  # the share of the values that look like hot or dead pixels
    brightness: Roughness = field(default_factory=Roughness)
    quiet: Roughness = field(default_factory=Roughness)  # the colour, if any, as scenes have least detail there

    @property
    def colour(self) -> bool:
        return len(self.spectra) == 3

    @property
    def correlated(self) -> bool:
        """Texture has more power at middle frequencies too, but it does not cover a scene evenly."""
        carrier = self.brightness if self._has_grain else self.quiet
        return self.compressed or (carrier.grain > 1.8 and carrier.unevenness < (1.9 if self.colour else 1.6))

    def channel_noise(self, correlated: bool) -> list[Noise]:
        """Correlated noise is measured at all frequencies: half of the coefficients rank, and the others measure."""
        bands = (ODD, ~ODD & make_band_mask(0.1)) if correlated else (LOW, HIGH)
        return [fit_noise(channel, self.clipped, *bands) for channel in self.spectra]

    @cached_property
    def grid_offset(self) -> tuple[int, int]:
        return find_grid_offset(self.patches.mean(axis=1, keepdims=True)) if self.spectra.size else (0, 0)

    @cached_property
    def compressed(self) -> bool:
        if not self.spectra.size:
            return False
        grey = self.patches.mean(axis=1, keepdims=True)
        # Upscaling four times leaves WebP's grid too.
        blocky = shows_blocks(grey, self.grid_offset) or (shows_small_blocks(grey) and not self.soft)
        return blocky and not self._is_drawn

    @property
    def soft(self) -> bool:
        return self.brightness.sharpness < -14

    @property
    def has_defects(self) -> bool:
        """Whether isolated pixels, if there are any, are few enough to be faults."""
        return len(self.quiet.squares) >= MIN_BLOCK_COUNT and self.isolated_pixels <= MAX_DEFECT_FRACTION

    @property
    def _has_grain(self) -> bool:
        """Noise in the brightness alone, as film has it, or as removing colour noise leaves it."""
        brightness = self.brightness
        if self.noise.sigma < 2.5 * UINT8_STEP or self.noise.rise > 3:
            return False
        if self.colour and self.quiet.fine >= 0.15 * brightness.fine:
            return False
        # The coarser it is, the more it is like texture, and the more evenly it must cover the scene.
        most_uneven = 2 if brightness.grain > 8 else 3.2 if self.colour else 2.5
        return brightness.unevenness < most_uneven or (self.colour and brightness.grain < 2.6)

    @cached_property
    def _is_drawn(self) -> bool:
        """Text and graphics can pass for noise or for JPEG, but repeat their colours exactly, even at their edges."""
        blocks = split_blocks(_subsample_patches(self.patches)).reshape(len(self.spectra), -1, BLOCK_SIZE, BLOCK_SIZE)
        repeats = (blocks[..., 1:] == blocks[..., :-1]).all(axis=0)
        if repeats.mean() < 0.5:
            return False
        at_edges = repeats[np.ptp(blocks.mean(axis=0), axis=(1, 2)) > 0.3]
        return bool(at_edges.sum() > 0.45 * at_edges.size)


def estimate_degradation(patches: np.ndarray, clipped: tuple[bool, bool] = (False, False)) -> DegradationEstimate:
    """From (N, 1 or 3, H, W) patches on JPEG's grid, with the image's range from 0 to 1."""
    count, channels, height, width = patches.shape
    if not count or min(height, width) < BLOCK_SIZE:
        spectra = np.empty((channels, 0, BLOCK_SIZE**2), np.float32)
        return DegradationEstimate(patches.clip(0, 1), spectra, clipped, Impulses(), Noise())
    strip = patches.swapaxes(0, 1).copy().reshape(channels, -1, width)
    few, middle = _subsample_patches(patches), channels // 2
    # One channel is enough to rule them out.
    impulses = find_impulses(few[:, middle, None]) and find_impulses(few)
    if impulses:
        mask = impulses.mask(strip)
        strip[mask] = inpaint(strip, mask)
        patches = strip.reshape(channels, count, height, width).swapaxes(0, 1)
    patches = patches.clip(0, 1)
    spectra = block_spectra(patches)
    noise = fit_noise(spectra[middle], clipped)
    strokes = measure_stroke_contrast(patches[:, middle])
    lone = max(0, len(find_defects(strip[middle, None], noise, strokes)[0]) - 2) / strip[0].size
    squares = to_opponent(spectra) ** 2
    varying = compute_band_power(squares[0], RADIUS > 0) > SILENT
    if not varying.any():
        return DegradationEstimate(patches, spectra, clipped, impulses, noise)
    squares, deviations = squares[:, varying], noise.deviation(spectra[middle, varying, 0] / BLOCK_SIZE)
    brightness = Roughness(squares[0], deviations)
    quiet = Roughness((squares[1] + squares[2]) / 2, deviations) if channels == 3 else brightness
    return DegradationEstimate(patches, spectra, clipped, impulses, noise, strokes, lone, brightness, quiet)


def _subsample_patches(patches: np.ndarray) -> np.ndarray:
    return patches[:: max(1, -(-len(patches) // SUBSAMPLE_COUNT))]
