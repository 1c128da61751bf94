"""The DCT and Stochastic Frequency Masking, for NumPy arrays and torch tensors alike."""

from reband.frequency.masks import Masking
from reband.frequency.sfm import SFM
from reband.ops.dct import dct, idct

__all__ = ["SFM", "Masking", "dct", "idct"]
