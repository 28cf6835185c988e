"""FP32 graph to FP16 graph: y = op(Cast(x)), with each node in one precision, for a strongly typed network."""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from calibration.graphs import (
    FLOAT,
    HALF,
    MOVES_DATA,
    Builder,
    constant_of,
    has_static_shapes,
    inputs_of,
    name_of,
    shape_of,
    tidy,
)

#: A node with this metadata key computes in FP32 whatever the plan says.
ALWAYS_FP32 = "fairweather.fp32"
FP16_MAX, FP16_SMALLEST_NORMAL = 65504.0, 2.0**-14

#: They sum many values, take an exponential or hold a pixel's place inside, but their results are of ordinary size.
_WIDE_INSIDE = frozenset(
    {"GridSample", "GroupNormalization", "InstanceNormalization", "LayerNormalization", "LogSoftmax", "LpNormalization"}
    | {"LRN", "MeanVarianceNormalization", "ReduceLogSumExp", "Softmax"}
)
#: Their results may not fit in FP16 until something divides by them.
_WIDE_RESULT = frozenset(
    {"CumSum", "Exp", "GlobalAveragePool", "Pow"}
    | {"ReduceL1", "ReduceL2", "ReduceMean", "ReduceProd", "ReduceSum", "ReduceSumSquare"}
)
_KEEPS_WIDE = MOVES_DATA | {"Add", "Clip", "Max", "Mul", "Reciprocal", "Sqrt"}


def is_float(node: ir.Node) -> bool:
    return any(value.dtype == FLOAT for value in (*inputs_of(node), *node.outputs))


def unsafe_in_half(model: ir.Model) -> set[str]:
    """The nodes that stay in FP32 by construction: norms, exponentials, and what a module marked."""
    unsafe: set[str] = set()
    wide: set[ir.Value] = set()
    for node in filter(is_float, model.graph):
        variables = [value for value in inputs_of(node) if value.dtype == FLOAT and constant_of(value) is None]
        squares = node.op_type == "Mul" and node.inputs[0] is node.inputs[1]
        stays_wide = node.op_type in _KEEPS_WIDE and variables and wide.issuperset(variables)
        if node.op_type in _WIDE_RESULT or squares or stays_wide:
            wide.update(node.outputs)
        touches_wide = not wide.isdisjoint((*variables, *node.outputs))
        marked = ALWAYS_FP32 in node.metadata_props
        if marked or touches_wide or node.op_type in _WIDE_INSIDE or _has_odd_constant(node):
            unsafe.add(name_of(node))
    return unsafe


def keep_picture_in_fp32(model: ir.Model) -> ir.Model:
    """Marks, in place, the nodes before the first layers and after the last.

    They are few and narrow, and there FP16's rounding is the picture's own, times the gain that thick fog needs.
    """
    graph, layers = model.graph, ("Conv", "ConvTranspose", "MatMul", "ScatterElements", "TopK")
    before, after = set(graph.inputs), set(graph.outputs)
    for node in graph:
        variables = [value for value in inputs_of(node) if constant_of(value) is None]
        if node.op_type not in layers and before.issuperset(variables):
            node.metadata_props[ALWAYS_FP32] = "1"
            before.update(node.outputs)
    for node in reversed(graph):
        if node.op_type not in layers and not after.isdisjoint(node.outputs):
            node.metadata_props[ALWAYS_FP32] = "1"
            after.update(inputs_of(node))
    return model


def _has_odd_constant(node: ir.Node) -> bool:
    """An epsilon that FP16 would flush, or a weight that it cannot hold."""
    for value in inputs_of(node):
        if value.dtype == FLOAT and (array := constant_of(value)) is not None and array.size:
            largest = np.abs(array).max(where=np.isfinite(array), initial=0)
            if largest > FP16_MAX or (array.size == 1 and 0 < largest < FP16_SMALLEST_NORMAL):
                return True
    return False


def to_half(model: ir.Model, also_fp32: Collection[str] = ()) -> ir.Model:
    """A copy in FP16, but for the unsafe nodes and those named. Its inputs and outputs keep their types."""
    model = model.clone()
    graph, in_fp32 = model.graph, _rounding_early(model.graph, unsafe_in_half(model) | set(also_fp32))
    casts = Builder(graph, "to_half")
    converted: dict[tuple[ir.Value, ir.DataType], ir.Value] = {}

    def as_type(value: ir.Value, dtype: ir.DataType, user: ir.Node) -> ir.Value:
        if value.dtype == dtype:
            return value
        if (value, dtype) not in converted:
            casts.name = f"{user.name}/to_half"
            if (array := constant_of(value)) is not None:
                converted[value, dtype] = casts.constant(array, dtype.numpy())
            else:
                converted[value, dtype] = casts.cast(value, dtype)
                graph.insert_before(user, casts.nodes[-1])
        return converted[value, dtype]

    for node in list(graph):
        floats = {i: value for i, value in enumerate(node.inputs) if value is not None and value.dtype in (FLOAT, HALF)}
        if node.op_type == "Resize":  # Its scales are always FP32.
            floats = {0: floats[0]}
        dtype = FLOAT if node.name in in_fp32 else HALF
        if node.op_type in MOVES_DATA and _moves_only_halves(floats.values()) and not _is_flag(node, in_fp32):
            dtype = HALF
        if node.op_type == "Cast":
            if node.outputs[0].dtype != FLOAT or not floats:  # To or from an index, which is never rounded.
                continue
            node.attributes["to"] = ir.AttrInt64("to", int(dtype))
        for index, value in floats.items():
            node.replace_input_with(index, as_type(value, dtype, node))
        for value in node.outputs:
            if value.dtype == FLOAT and floats:
                value.type = ir.TensorType(dtype)

    casts.name = "output/to_half"
    for index, value in enumerate(graph.outputs):
        if value.dtype == HALF:
            name, value.name = value.name, f"{value.name}/half"
            graph.outputs[index] = casts.cast(value, FLOAT)
            graph.outputs[index].name = name
            graph.append(casts.nodes[-1])
    return tidy(model)


def _rounding_early(graph: ir.Graph, in_fp32: set[str]) -> set[str]:
    """A node that only moves values which are then rounded may as well move them rounded: half the bytes."""
    for node in reversed(graph):
        if node.op_type in MOVES_DATA - {"TopK"} and node.name in in_fp32 and has_static_shapes(node):
            result, sources = node.outputs[0], [x for x in inputs_of(node) if x.dtype == FLOAT and x.shape is not None]
            readers = [reader for value in node.outputs for reader in value.consumers()]
            is_rounded = not any(x.name in in_fp32 or x.op_type == "Cast" for x in readers)
            is_rounded &= not any(value.is_graph_output() for value in node.outputs)
            if is_rounded and all(math.prod(shape_of(x)) <= math.prod(shape_of(result)) for x in sources):
                in_fp32 = in_fp32 - {name_of(node)}
    return in_fp32


def _is_flag(node: ir.Node, in_fp32: Collection[str]) -> bool:
    """A transpose costs nothing next to its matrix product, so no cast may come between them."""
    readers = node.outputs[0].consumers()
    return node.op_type == "Transpose" and all(x.op_type == "MatMul" and x.name in in_fp32 for x in readers)


def _moves_only_halves(values: Collection[ir.Value]) -> bool:
    def exact(value: ir.Value) -> bool:
        array = constant_of(value)
        return value.dtype == HALF or (array is not None and array.size == 1 and array.item() in (0, np.inf, -np.inf))

    return any(value.dtype == HALF for value in values) and all(map(exact, values))
