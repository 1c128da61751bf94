"""A sensor's noise, carried through a simple raw converter."""

from typing import Literal

import numpy as np
from array_api_compat import array_namespace

from reband.degrade.base import Amount, Degradation, Fraction, sample_parameter, sample_parameter_like
from reband.degrade.noise import white
from reband.ops.arrays import Array, apply_separable, as_array_like
from reband.ops.taps import tap_matrix

GAMMA = 2.2
TOE = 0.06  # keeps the tone curve's slope finite at black


class RawNoise(Degradation):
    """Shot and read noise on a Bayer mosaic, then demosaicing, white balance, saturation and a tone curve.

    In linear light the variance is gain * (x + read). `detail` is how far the demosaicing lets each colour
    borrow the others' fine structure. Only the noise is demosaiced, so the scene stays as sharp as it was.
    """

    kind: Literal["raw-noise"] = "raw-noise"
    gain: Amount
    read: Amount = {"log": (0.001, 0.05)}
    detail: Fraction = (0.3, 1)
    balance: Amount = (1.3, 2.4)  # the gains of red and of blue
    saturation: Amount = (1.1, 1.9)

    def apply(self, batch: Array, rng: np.random.Generator) -> Array:
        xp = array_namespace(batch)
        red, blue = (sample_parameter(self.balance, batch, rng) for _ in range(2))
        balance = as_array_like(np.concatenate([red, np.ones_like(red), blue], axis=1), batch)
        saturation = sample_parameter_like(self.saturation, batch, rng)
        linear = (xp.clip(batch, 0, 1) * (1 - TOE) + TOE) ** GAMMA - TOE**GAMMA
        sensor = _saturated(linear, 1 / saturation) / balance
        rows, columns = (np.arange(size) + rng.integers(2) for size in batch.shape[2:])
        sites = as_array_like(np.arange(3)[:, None, None] == rows[:, None] % 2 + columns % 2, batch)
        signal = xp.clip(xp.sum(sensor * sites, axis=1, keepdims=True), 0, 1)
        variance = sample_parameter_like(self.gain, batch, rng) * (
            signal + sample_parameter_like(self.read, batch, rng)
        )
        noise = xp.clip(signal + xp.sqrt(variance) * white(signal, rng), 0, 1) - signal
        developed = _saturated(
            _demosaiced(noise, sites, sample_parameter_like(self.detail, batch, rng)) * balance, saturation
        )
        if batch.shape[1] != 3:
            developed = xp.mean(developed, axis=1, keepdims=True)
        return ((xp.clip(linear + developed, 0, 1) + TOE**GAMMA) ** (1 / GAMMA) - TOE) / (1 - TOE)


def _saturated(batch: Array, factor: Array) -> Array:
    mean = array_namespace(batch).mean(batch, axis=1, keepdims=True)
    return mean + factor * (batch - mean)


def _demosaiced(mosaic: Array, sites: Array, detail: Array) -> Array:
    """Interpolate each colour's difference from a guide: what the mosaic has above each site's own smooth colour."""
    xp = array_namespace(mosaic)
    tents = [tap_matrix(np.arange(size)[:, None] + [-1, 0, 1], np.array([1, 2, 1]), size) for size in sites.shape[1:]]
    cover = xp.clip(apply_separable(sites, *tents), 1e-6, None)

    def interpolated(plane: Array) -> Array:
        return sites * plane + (1 - sites) * apply_separable(sites * plane, *tents) / cover

    smooth = apply_separable(interpolated(mosaic), *[tent @ tent / 16 for tent in tents])
    guide = detail * (mosaic - xp.sum(smooth * sites, axis=1, keepdims=True))
    return interpolated(mosaic - guide) + guide
