"""Denoisers that need no training data, behind a network's interface. Needs the `classical` extra."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from reband.errors import require_extra

if TYPE_CHECKING:
    from reband.classical.wrapper import Classical
    from reband.estimation.degradation import DegradationEstimate

CLASSICAL = {
    "bm3d": "Block matching and 3-D filtering, grey and colour",
    "wnnm": "Weighted nuclear norm minimisation on groups of similar patches; very slow",
    "ksvd": "Sparse coding with a dictionary that is learnt from the image",
    "epll": "Expected patch log-likelihood under a Gaussian mixture",
    "pure-let": "Haar wavelet shrinkage that minimises the Poisson-Gaussian risk",
    "median": "The median of 5x5 pixels",
    "wiener": "The local Wiener filter on 5x5 pixels",
}
TAKE_SIGMA = tuple(name for name in CLASSICAL if name != "median")


def load_classical(name: str) -> "Callable[[DegradationEstimate, float | None], Classical]":
    """What makes the denoiser for an image's estimate, or for a known noise level in shares of its range."""
    with require_extra("classical"):
        from reband.classical.wrapper import Classical

        module = import_module(f"{__name__}.{'filters' if name in ('median', 'wiener') else name.replace('-', '_')}")
    return partial(Classical, name, getattr(module, name.upper().replace("-", "_")))
