"""How detail is spread over an image's blocks. Each figure is taken when asked for."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from reband.estimation.blocks import BLOCK_SIZE, ODD, compute_band_power, make_band_mask
from reband.estimation.noise import HIGH, LOW, SILENT, quantiles

UINT8_STEP = 1 / 255
MIDDLE = make_band_mask(0.2, 0.55)


@dataclass(frozen=True)
class Roughness:
    """Of the brightness, or of the colour differences. Without any blocks that vary, it is that of one flat block."""

    squares: np.ndarray = field(default_factory=lambda: np.zeros((1, BLOCK_SIZE**2)))  # of each block's coefficients
    deviations: np.ndarray = field(default_factory=lambda: np.zeros(1))  # of the noise at each block's brightness

    @cached_property
    def fine(self) -> float:
        """The flattest blocks' deviation at high frequencies."""
        return self._floor(HIGH)

    @cached_property
    def coarse(self) -> float:
        """The same at middle frequencies."""
        return self._floor(MIDDLE)

    @property
    def grain(self) -> float:
        """The power at middle frequencies over that at high ones: 1 for white noise, more if neighbours share it."""
        return (self.coarse**2 + SILENT) / (self.fine**2 + SILENT)

    @cached_property
    def unevenness(self) -> float:
        """How much rougher ordinary blocks are than the flattest; about 1.3 where noise covers the scene."""
        roughness = np.sqrt(compute_band_power(self.squares, make_band_mask(0.2, 0.75)))
        flattest, ordinary = quantiles(np.stack([roughness, roughness / (self.deviations + SILENT)]), 0.03, 0.4)
        return float((ordinary / (flattest + SILENT)).min())

    @cached_property
    def sharpness(self) -> float:
        """dB from middle to high frequencies, in the crisper of the rough blocks. Noise counts as sharp."""
        middle, high = (
            compute_band_power(self.squares, each) + SILENT
            for each in (make_band_mask(0.2, 0.5), make_band_mask(0.7, 1.05))
        )
        edges = middle >= quantiles(middle, 0.6)
        return float(10 * np.log10(quantiles(high[edges] / middle[edges], 0.85)[0]))

    @cached_property
    def _flattest(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each half of the coefficients picks the blocks for the other half to measure."""
        lit = self.squares[self.deviations >= self.deviations.mean() / 2]  # shot noise spares the dark
        return [
            (lit[compute_band_power(lit, half & LOW).argsort()[: max(6, len(lit) // 10)]], ~half)
            for half in (ODD, ~ODD)
        ]

    def _floor(self, frequencies: np.ndarray) -> float:
        return float(
            sum(compute_band_power(blocks, half & frequencies).mean() / 2 for blocks, half in self._flattest) ** 0.5
        )
