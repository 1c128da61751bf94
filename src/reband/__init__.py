"""Blind, faithful image denoising and upscaling, fast on a plain CPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from reband.errors import RebandError

if TYPE_CHECKING:
    from reband.api import (
        analyze_image,
        compute_metrics,
        list_models,
        read_image,
        restore,
        restore_file,
        train_model,
        write_image,
    )
    from reband.frequency import SFM
    from reband.image.image import Image

__all__ = [
    "SFM",
    "Image",
    "RebandError",
    "analyze_image",
    "compute_metrics",
    "list_models",
    "read_image",
    "restore",
    "restore_file",
    "train_model",
    "write_image",
]

# Imported on first use: masking needs no ONNX Runtime, and `reband --help` needs neither.
_MODULE_BY_NAME = {"SFM": "reband.frequency", "Image": "reband.image.image"}
_SUBPACKAGES = ("degrade", "networks", "training")


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib.metadata import version

        return version(__name__)
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'reband' has no attribute '{name}'")
    return getattr(import_module(_MODULE_BY_NAME.get(name, "reband.api")), name)


def __dir__() -> list[str]:
    return [*__all__, "degrade", "__version__"]
