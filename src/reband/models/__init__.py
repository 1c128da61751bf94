"""The model file, its card, and the bundled models."""

from reband.models.card import Architecture, Card
from reband.models.model import (
    Model,
    compute_digest,
    list_bundled_names,
    load_model,
    locate_model,
    locate_quantized_model,
    open_model,
)

__all__ = [
    "Architecture",
    "Card",
    "Model",
    "compute_digest",
    "list_bundled_names",
    "load_model",
    "locate_model",
    "locate_quantized_model",
    "open_model",
]
