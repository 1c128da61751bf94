"""Smaller files of a finished model: half-precision weights, or int8 arithmetic."""

from pathlib import Path

import numpy as np
import onnx

from reband.errors import RebandError
from reband.io.atomic import atomic_write
from reband.models import Card, load_model
from reband.networks import Swift
from reband.training.context import Context
from reband.training.data.reading import Store
from reband.training.export.int8_graph import int8_graph
from reband.training.export.int8_tuning import Progress, tuned_operations
from reband.training.export.onnx_graph import serialised
from reband.training.objectives.sampler import Sampler
from reband.training.recipe import Recipe
from reband.training.stage_progress import StageProgress
from reband.training.trainer import load_splits
from reband.training.weights import load_network

TUNING_CROP, TUNING_BATCH = 56, 8


def derive(
    source: str,
    output: Path,
    precision: str,
    data: Path | None,
    steps: int,
    progress: Progress,
    *,
    overwrite: bool = False,
) -> None:
    model = load_model(source)
    if precision not in ("float16", "int8"):
        raise RebandError(f"precision must be float16 or int8, got {precision}")
    if model.card.precision in ("int8", precision):
        raise RebandError(f"{source}: it is {model.card.precision} already")
    with atomic_write(output, overwrite=overwrite) as file:
        graph = _halved(model.path) if precision == "float16" else _quantised(source, model.card, data, steps, progress)
        file.write(serialised(graph, model.card.model_copy(update={"precision": precision})))


def _halved(path: Path) -> onnx.ModelProto:
    """The runtime widens the kernels again as it loads them."""
    model = onnx.load_from_string(path.read_bytes())
    learnt = load_network(path).state_dict()  # fixed kernels, such as bilinear ones, must keep their exact sums
    kernels = [tensor for tensor in model.graph.initializer if len(tensor.dims) == 4 and tensor.name in learnt]
    names, nodes = {tensor.name for tensor in kernels}, []
    for tensor in kernels:
        tensor.CopyFrom(
            onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor).astype(np.float16), tensor.name)
        )
        nodes.append(onnx.helper.make_node("Cast", [tensor.name], [f"{tensor.name}.wide"], to=onnx.TensorProto.FLOAT))
    for node in model.graph.node:
        node.input[:] = [f"{name}.wide" if name in names else name for name in node.input]
    for node in nodes:
        model.graph.node.insert(0, node)
    model.graph.ClearField("value_info")
    return model


def _quantised(source: str, card: Card, data: Path | None, steps: int, progress: Progress) -> onnx.ModelProto:
    network = load_network(source)
    if not isinstance(network, Swift) or card.architecture.value_range or not card.recipe:
        raise RebandError(f"{source}: only Swift networks that reband trained have an int8 form")
    if data is None:
        raise RebandError("int8 needs --data, the folder that the model was trained on, to find its ranges")
    recipe = Recipe.stored_in(source, card.recipe)
    crop = min(recipe.stages[-1].crop, TUNING_CROP if network.scale == 1 else TUNING_CROP // 2)
    batch = min(recipe.stages[-1].batch, TUNING_BATCH)
    stage = recipe.stages[-1].model_copy(update={"crop": crop, "final_crop": None, "batch": batch})
    context = Context(stage, network, load_splits(recipe, data, Store()), recipe.normalise, {}, StageProgress(1))
    sampler = Sampler(context, network, network.scale, "unmasked")
    return int8_graph(*tuned_operations(network, sampler, steps, progress), network.scale)
