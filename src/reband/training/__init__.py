"""Recipes, data, objectives, the one loop, import and export. Needs the `train` extra."""

from reband.training.export.checkpoint_import import import_checkpoint
from reband.training.recipe import Recipe, load_recipe
from reband.training.runs import export_checkpoint, train
from reband.training.weights import load_network

__all__ = ["Recipe", "export_checkpoint", "import_checkpoint", "load_network", "load_recipe", "train"]
