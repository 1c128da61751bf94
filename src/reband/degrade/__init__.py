"""Composable, batched, seeded degradations, for NumPy arrays and torch tensors alike."""

from reband.degrade.base import Degradation
from reband.degrade.blur import AnisotropicBlur, ColourBlur, GaussianBlur, KernelBlur, Sharpen
from reband.degrade.chain import Chain, Enlarged, OneOf, ResampledNoise, Step, ToneMappedNoise
from reband.degrade.jpeg import Jpeg
from reband.degrade.measured import MeasuredNoise
from reband.degrade.noise import (
    CameraNoise,
    CountNoise,
    GaussianNoise,
    PoissonGaussianNoise,
    RepairedImpulses,
    SaltAndPepper,
    ShapedNoise,
    Speckle,
    Streaks,
)
from reband.degrade.processing import ProcessedNoise
from reband.degrade.raw import RawNoise
from reband.degrade.resize import Area, Bicubic, Decimate, PixelZoom
from reband.degrade.tone import Darken, Quantise, Saturate
from reband.degrade.webp import Webp

__all__ = [
    "AnisotropicBlur",
    "Area",
    "Bicubic",
    "CameraNoise",
    "Chain",
    "ColourBlur",
    "CountNoise",
    "Darken",
    "Decimate",
    "Degradation",
    "Enlarged",
    "GaussianBlur",
    "GaussianNoise",
    "Jpeg",
    "KernelBlur",
    "MeasuredNoise",
    "OneOf",
    "PixelZoom",
    "PoissonGaussianNoise",
    "ProcessedNoise",
    "Quantise",
    "RawNoise",
    "RepairedImpulses",
    "ResampledNoise",
    "SaltAndPepper",
    "Saturate",
    "ShapedNoise",
    "Sharpen",
    "Speckle",
    "Step",
    "Streaks",
    "ToneMappedNoise",
    "Webp",
]
