"""From a trained network to a model file."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import onnx
import torch
from onnxscript import opset18 as op

from reband.models import list_bundled_names, load_model
from reband.models.card import METADATA_KEY, Card, Sfm
from reband.networks import Network
from reband.training.objectives import Esrgan, Gating
from reband.training.recipe import Recipe
from reband.training.weights import NetworkWithConfig

aten = torch.ops.aten


def make_card(built: NetworkWithConfig, recipe: Recipe | None = None, stage: int = -1, **fields: Any) -> Card:
    """The card of a network that `recipe` trained up to `stage`, or of one from elsewhere."""
    network = built.image_network()
    if recipe:
        sfm, objective = recipe.stages[stage].sfm, recipe.stages[stage].objective
        credits = [dataset.credit for dataset in recipe.datasets.values() if dataset.credit]
        fields |= {
            "description": recipe.description,
            "sfm": Sfm(mode=sfm.mode, rate=sfm.rate),
            "feature_network": objective.feature_network if isinstance(objective, Esrgan) else None,
            "gate": objective.make_card(network.scale) if isinstance(objective, Gating) else None,
            "transposable": recipe.stages[stage].transpose,
            "recipe": recipe.as_data(),
            "data": list(dict.fromkeys(credits)),
            "earlier_recipes": _list_earlier_recipes(recipe),
        }
    facts = ("scale", "channels", "size_multiple", "smallest_side", "exact_tiling", "margin")
    return Card(
        architecture=built.architecture,
        widest_layer=_widest_layer(network),
        normalise=bool(recipe and recipe.normalise),
        **{name: getattr(network, name) for name in facts},
        **fields,
    )


def _list_earlier_recipes(recipe: Recipe) -> list[dict[str, Any]]:
    """Only for a bundled starting model: a user's own file may have moved since training began."""
    if (start := recipe.stages[0].start_from) not in list_bundled_names():
        return []
    card = load_model(start).card
    return [*card.earlier_recipes, *filter(None, [card.recipe])]


def to_graph(network: torch.nn.Module, example: torch.Tensor) -> onnx.ModelProto:
    """The ONNX graph for any batch size, height and width; initialisers keep the state dict's names."""
    shapes = torch.export.ShapesCollection()
    shapes[example] = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            network.eval(),
            (example,),
            input_names=["input"],
            output_names=["output"],
            dynamic_shapes=shapes.dynamic_shapes(network, (example,)),
            opset_version=18,
            optimize=False,  # folding would rename the weights; the runtime folds on loading
            dynamo=True,
            custom_translation_table={
                aten.conv2d.default: _conv,
                aten.hardtanh.default: _clip,
                aten.pixel_shuffle.default: _pixel_shuffle,
            },
            verbose=False,
        )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    _clear_notes(model)
    return model


def _clear_notes(part: Any) -> None:
    """At any depth, the exporter's hold stack traces, and with them the paths of the machine that trained."""
    for field, value in part.ListFields():
        if field.name == "metadata_props":
            part.ClearField(field.name)
        elif field.message_type:
            for each in [value] if hasattr(value, "ListFields") else value:
                _clear_notes(each)


def _conv(
    features: Any,
    weight: Any,
    bias: Any = None,
    stride: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0),
    dilation: Sequence[int] = (1, 1),
    groups: int = 1,
) -> Any:
    """The exporter's own computes a zero bias at run time, which keeps ONNX Runtime off its fast path."""
    return op.Conv(features, weight, bias, strides=stride, pads=[*padding, *padding], dilations=dilation, group=groups)


def _clip(features: Any, min_val: float = -1, max_val: float = 1) -> Any:
    """The exporter's own casts its limits at run time, which keeps ONNX Runtime from fusing it into a convolution."""
    return op.Clip(features, *(op.Constant(value_float=float(limit)) for limit in (min_val, max_val)))


def _pixel_shuffle(features: Any, factor: int) -> Any:
    """Two moves of one axis each, which ONNX Runtime runs in less than half the time of its DepthToSpace."""
    count, height, width = (op.Shape(features, start=axis, end=axis + 1) for axis in (0, 2, 3))
    rest, times = (op.Constant(value_ints=[number]) for number in (-1, factor))
    taller, wider = op.Mul(height, times), op.Mul(width, times)
    columns = op.Reshape(features, op.Concat(rest, times, op.Mul(height, width), axis=0))
    rows = op.Reshape(op.Transpose(columns, perm=[0, 2, 1]), op.Concat(rest, times, height, wider, axis=0))
    return op.Reshape(op.Transpose(rows, perm=[0, 2, 1, 3]), op.Concat(count, rest, taller, wider, axis=0))


def export(network: Network, card: Card) -> bytes:
    model = to_graph(network.cpu(), _example(network))
    # What only training needs, such as IKC's basis, must survive the trip back into PyTorch too.
    stored = {tensor.name for tensor in model.graph.initializer}
    for name, value in network.state_dict().items():
        if name not in stored:
            model.graph.initializer.append(onnx.numpy_helper.from_array(value.numpy(), name))
    return serialised(model, card)


def serialised(model: onnx.ModelProto, card: Card) -> bytes:
    model.ClearField("metadata_props")
    model.metadata_props.add(key=METADATA_KEY, value=card.model_dump_json())
    return bytes(model.SerializeToString())


def _example(network: Network) -> torch.Tensor:
    side = (max(network.smallest_side, 16) // network.size_multiple + 2) * network.size_multiple
    return torch.zeros(2, network.channels, side, side + 2 * network.size_multiple)


@torch.no_grad()
def _widest_layer(network: Network) -> float:
    sizes = []

    def note(module: torch.nn.Module, inputs: Any, output: torch.Tensor) -> None:
        sizes.append(output.numel())

    example = _example(network)
    with torch.nn.modules.module.register_module_forward_hook(note):
        network.eval()(example.to(next(network.parameters(), example).device))
    return max(*sizes, network.hidden_width * example[:, 0].numel()) / example[:, 0].numel()
