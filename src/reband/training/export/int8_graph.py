"""Writing recorded operations as an int8 ONNX graph, channels last, which is how CPUs run int8 fastest."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper
from torch import Tensor
from torch.nn import functional

from reband.training.export.quantization import QuantizationParams
from reband.training.export.tracing import Operation

RUNTIME = "com.microsoft"  # ONNX Runtime's own operators
LANES = 8  # its fastest kernel needs the output channels in multiples of this


class _Writer:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def __call__(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, whose inputs are names or arrays, and name its result."""
        names = [each if isinstance(each, str) else self._constant(np.asarray(each)) for each in inputs]
        self.nodes.append(helper.make_node(kind, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def _constant(self, value: np.ndarray) -> str:
        self.constants.append(onnx.numpy_helper.from_array(value, f"c{len(self.constants)}"))
        return self.constants[-1].name


def int8_graph(
    operations: list[Operation], grids: list[QuantizationParams], smoothing: Tensor | None, scale: int
) -> onnx.ModelProto:
    node, scales = _Writer(), [(np.float32(grid.step), np.uint8(grid.zero)) for grid in grids]
    pixels = node("QuantizeLinear", "input", scales[0][0], np.uint8(0))
    if (head := operations[1]).stride == 2:
        values = [_in_cells(node, pixels, scales[0][1])]
        head = replace(head, weight=functional.pixel_unshuffle(head.weight, 2), stride=1, padding=0)
    else:
        values = [node("Transpose", pixels, perm=[0, 2, 3, 1])]
    for number, operation in enumerate([head, *operations[2:-1]], 1):
        inputs = [part for each in operation.inputs for part in (values[each], *scales[each])]
        if operation.kind == "conv":
            after = operations[number + 1]
            # With a pixel's channels together, the shuffle after it moves whole runs of bytes.
            shuffled = after.stride if after.kind == "shuffle" and after is not operations[-1] else 1
            values.append(_conv(node, operation, inputs, scales[number], shuffled))
        elif operation.kind == "shuffle":
            values.append(_shuffle_channels_last(node, values[operation.inputs[0]], operation.stride))
        else:
            values.append(node(f"QLinear{operation.kind.title()}", *inputs, *scales[number], domain=RUNTIME))
    planes = node("Slice", node("Transpose", values[-1], perm=[0, 3, 1, 2]), [0], [len(operations[-2].bias)], [1])
    detail = node("DequantizeLinear", _shuffle_planes(node, planes, operations[-1].stride), *scales[-1])
    # The detail cancels the noise of the pixels as they were rounded, so it is added to those.
    base = node("DequantizeLinear", pixels, scales[0][0], np.uint8(0))
    if scale > 1:
        base = node("Resize", base, "", np.array([1, 1, scale, scale], "f4"), mode="linear")
    result = node("Add", base, detail)
    if smoothing is not None:
        node("Conv", node("Pad", result, [0, 0, 1, 1, 0, 0, 1, 1], mode="edge"), smoothing.numpy())
    node.nodes[-1].output[0] = "output"
    channels = operations[1].weight.shape[1]
    source = helper.make_tensor_value_info("input", TensorProto.FLOAT, ["count", channels, "height", "width"])
    output = helper.make_tensor_value_info("output", TensorProto.FLOAT, ["count", channels, None, None])
    graph = helper.make_graph(node.nodes, "int8", [source], [output], node.constants)
    versions = [helper.make_opsetid("", 18), helper.make_opsetid(RUNTIME, 1)]
    return helper.make_model(graph, opset_imports=versions, ir_version=10)


def _conv(node: _Writer, operation: Operation, inputs: list[Any], result: tuple[Any, Any], shuffled: int) -> str:
    order = np.arange(len(operation.bias)).reshape(-1, shuffled**2).T.ravel()
    order = np.resize(order, -(-len(order) // LANES) * LANES)
    steps = operation.steps.numpy()[order]
    weight = np.rint(operation.weight.numpy()[order] / steps[:, None, None, None]).astype(np.int8)
    bias = np.rint(operation.bias.numpy()[order] / (steps * inputs[1])).clip(-1e9, 1e9).astype(np.int32)
    geometry = {"strides": [operation.stride] * 2, "pads": [operation.padding] * 4, "channels_last": 1}
    return node("QLinearConv", *inputs, weight, steps, np.int8(0), *result, bias, domain=RUNTIME, **geometry)


def _in_cells(node: _Writer, planes: str, zero: np.uint8) -> str:
    """Each 2x2 pixels of the padded image as one: the fastest kernel needs the input channels in fours."""
    padded = node("Pad", planes, [0, 0, 1, 1, 0, 0, 1, 1], zero)
    # Only one axis moves at a time, which is all that the runtime does fast.
    pairs = node("Reshape", padded, node("Concat", [0, 0, -1, 2], node("Shape", padded, start=3), axis=0))
    shape = _shuffled_shape(node, padded, [1, 2, 1, 1], [1, 1, 2, 2])
    rows = node("Reshape", node("Transpose", pairs, perm=[0, 1, 3, 2, 4]), node("Concat", shape, [2], axis=0))
    return node("Reshape", node("Transpose", rows, perm=[0, 2, 3, 1, 4]), [0, 0, 0, -1])


def _shuffled_shape(node: _Writer, value: str, times: list[int], over: list[int]) -> str:
    return node("Div", node("Mul", node("Shape", value), times), over)


def _shuffle_channels_last(node: _Writer, value: str, factor: int) -> str:
    rows = node("Transpose", node("Reshape", value, [0, 0, 0, factor, -1]), perm=[0, 1, 3, 2, 4])
    return node("Reshape", rows, _shuffled_shape(node, value, [1, factor, factor, 1], [1, 1, 1, factor**2]))


def _shuffle_planes(node: _Writer, value: str, factor: int) -> str:
    height, width = (node("Shape", value, start=axis, end=axis + 1) for axis in (2, 3))
    columns = node("Reshape", value, node("Concat", [-1, factor], node("Mul", height, width), axis=0))
    shape = node("Concat", [-1, factor], height, node("Mul", width, [factor]), axis=0)
    rows = node("Transpose", node("Reshape", node("Transpose", columns, perm=[0, 2, 1]), shape), perm=[0, 2, 1, 3])
    return node("Reshape", rows, _shuffled_shape(node, value, [1, 1, factor, factor], [1, factor**2, 1, 1]))
