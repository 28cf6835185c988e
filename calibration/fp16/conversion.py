"""FP32 graph to FP16 graph: y = op(Cast(x)), with each node in one precision, for a strongly typed network."""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from onnx_graphs import (
    FLOAT,
    HALF,
    MOVES_DATA,
    Builder,
    constant_of,
    has_static_shapes,
    inputs_of,
    name_of,
    producer_of,
    shape_of,
    tidy,
)

#: A node with this metadata key computes in FP32 whatever the plan says.
ALWAYS_FP32 = "fairweather.fp32"
FP16_MAX, FP16_SMALLEST_NORMAL = 65504.0, 2.0**-14

#: Operators that need FP32 inside, for a long sum, an exponential or a pixel's place. Their results fit in FP16.
_WIDE_INSIDE = frozenset(
    {"GridSample", "GroupNormalization", "InstanceNormalization", "LayerNormalization", "LogSoftmax", "LpNormalization"}
    | {"LRN", "MeanVarianceNormalization", "ReduceLogSumExp", "Softmax"}
)
#: Operators whose results may not fit in FP16 until something divides by them.
_WIDE_RESULT = frozenset(
    {"CumSum", "Exp", "GlobalAveragePool", "Pow"}
    | {"ReduceL1", "ReduceL2", "ReduceMean", "ReduceProd", "ReduceSum", "ReduceSumSquare"}
)
#: The operators that do a network's real work. What lies before the first and after the last is the picture itself.
_LAYERS = frozenset({"Conv", "ConvTranspose", "MatMul", "ScatterElements", "TopK"})
#: Operators whose results may not fit in FP16 if their inputs may not.
_KEEPS_WIDE = MOVES_DATA | {"Add", "Clip", "Max", "Mul", "Reciprocal", "Sqrt"}


def is_float(node: ir.Node) -> bool:
    return any(value.dtype == FLOAT for value in (*inputs_of(node), *node.outputs))


def unsafe_in_half(model: ir.Model) -> set[str]:
    """The names of the nodes that stay in FP32 in every graph: norms, exponentials, long sums and marked nodes."""
    unsafe: set[str] = set()
    wide: set[ir.Value] = set()  # The values that may not fit in FP16.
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

    In FP16 they would round the picture itself, and clearing thick fog multiplies that error. They are few and cheap.
    """
    graph = model.graph
    before, after = set(graph.inputs), set(graph.outputs)
    for node in graph:
        variables = [value for value in inputs_of(node) if constant_of(value) is None]
        if node.op_type not in _LAYERS and before.issuperset(variables):
            node.metadata_props[ALWAYS_FP32] = "1"
            before.update(node.outputs)
    for node in reversed(graph):
        if node.op_type not in _LAYERS and not after.isdisjoint(node.outputs):
            node.metadata_props[ALWAYS_FP32] = "1"
            after.update(inputs_of(node))
    return model


def keep_coordinates_in_fp32(model: ir.Model) -> ir.Model:
    """Marks, in place, the nodes that compute a sampling grid. FP16 cannot tell 1,920 columns apart."""
    for node in rounding_coordinates(model):
        node.metadata_props[ALWAYS_FP32] = "1"
    return model


def rounding_coordinates(model: ir.Model) -> list[ir.Node]:
    """The unmarked nodes between the last layers and a GridSample's grid, which would round it to FP16."""
    coordinates, makers = set(), []
    for node in reversed(model.graph):
        if node.op_type == "GridSample":
            coordinates.add(node.inputs[1])
        elif node.op_type not in _LAYERS and not coordinates.isdisjoint(node.outputs):
            coordinates.update(inputs_of(node))
            makers.append(node)
    return [node for node in makers if ALWAYS_FP32 not in node.metadata_props]


def rounding_the_picture(model: ir.Model) -> list[ir.Node]:
    """The unmarked nodes, other than layers, that read only the frame or that make the result."""
    found = []
    for node in model.graph:
        if node.op_type in _LAYERS or ALWAYS_FP32 in node.metadata_props:
            continue
        variables = [value for value in inputs_of(node) if constant_of(value) is None]
        reads_only_the_frame = all(value.is_graph_input() for value in variables)
        if reads_only_the_frame or any(value.is_graph_output() for value in node.outputs):
            found.append(node)
    return found


def mark_fp32(model: ir.Model, names: Collection[str]) -> ir.Model:
    """Marks, in place, the nodes with these names."""
    for node in unmarked(model, names):
        node.metadata_props[ALWAYS_FP32] = "1"
    return model


def unmarked(model: ir.Model, names: Collection[str]) -> list[ir.Node]:
    return [node for node in model.graph if node.name in names and ALWAYS_FP32 not in node.metadata_props]


def _has_odd_constant(node: ir.Node) -> bool:
    """Whether it reads an epsilon that FP16 would flush, or a weight that FP16 cannot hold."""
    for value in inputs_of(node):
        array = constant_of(value) if value.dtype == FLOAT else None
        if array is not None and array.size:
            largest = np.abs(array).max(where=np.isfinite(array), initial=0)
            if largest > FP16_MAX or (array.size == 1 and 0 < largest < FP16_SMALLEST_NORMAL):
                return True
    return False


def to_half(model: ir.Model) -> ir.Model:
    """A copy in FP16, but for the unsafe nodes. Its inputs and outputs keep their types."""
    model = model.clone()
    graph = model.graph
    in_fp32 = _without_needless_moves(graph, unsafe_in_half(model))
    casts = Builder(graph, "to_half")
    converted: dict[tuple[ir.Value, ir.DataType], ir.Value] = {}

    def as_type(value: ir.Value, dtype: ir.DataType, user: ir.Node) -> ir.Value:
        if value.dtype == dtype:
            return value
        if (value, dtype) not in converted:
            casts.name = f"{user.name}/to_half"
            array = constant_of(value)
            if array is not None:
                converted[value, dtype] = casts.constant(array, dtype.numpy())
            else:
                converted[value, dtype] = casts.cast(value, dtype)
                graph.insert_before(user, producer_of(converted[value, dtype]))
        return converted[value, dtype]

    for node in list(graph):
        floats = {i: value for i, value in enumerate(node.inputs) if value is not None and value.dtype in (FLOAT, HALF)}
        if node.op_type == "Resize":  # Its scales are always FP32.
            floats = {0: floats[0]}
        dtype = FLOAT if node.name in in_fp32 else HALF
        if node.op_type in MOVES_DATA and _moves_only_halves(floats.values()) and not _fuses_in_fp32(node, in_fp32):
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


def mistyped_nodes(model: ir.Model) -> list[ir.Node]:
    """The nodes that read both FP16 and FP32, or that compute in FP16 though they are marked."""

    def is_mistyped(node: ir.Node) -> bool:
        inputs = inputs_of(node)[:1] if node.op_type == "Resize" else inputs_of(node)  # Its scales are always FP32.
        types = {value.dtype for value in inputs}
        is_marked = ALWAYS_FP32 in node.metadata_props and node.op_type not in MOVES_DATA | {"Cast"}
        return HALF in types and (FLOAT in types or is_marked)

    return list(filter(is_mistyped, model.graph))


def _without_needless_moves(graph: ir.Graph, in_fp32: set[str]) -> set[str]:
    """`in_fp32` without the nodes that only move values on to FP16 readers. Rounding first moves half the bytes."""
    for node in reversed(graph):
        if node.op_type in MOVES_DATA - {"TopK"} and node.name in in_fp32 and has_static_shapes(node):
            readers = [reader for value in node.outputs for reader in value.consumers()]
            is_read_in_fp32 = any(reader.name in in_fp32 or reader.op_type == "Cast" for reader in readers)
            is_an_output = any(value.is_graph_output() for value in node.outputs)
            if not (is_read_in_fp32 or is_an_output or _shrinks(node)):
                in_fp32 = in_fp32 - {name_of(node)}
    return in_fp32


def _shrinks(node: ir.Node) -> bool:
    """Whether the node's result is smaller than one of its FP32 inputs."""
    sources = [value for value in inputs_of(node) if value.dtype == FLOAT and value.shape is not None]
    return any(math.prod(shape_of(source)) > math.prod(shape_of(node.outputs[0])) for source in sources)


def _fuses_in_fp32(node: ir.Node, in_fp32: Collection[str]) -> bool:
    """Whether this is a transpose that fuses into FP32 matrix products. A cast between them would prevent that."""
    readers = node.outputs[0].consumers()
    return node.op_type == "Transpose" and all(
        reader.op_type == "MatMul" and reader.name in in_fp32 for reader in readers
    )


def _moves_only_halves(values: Collection[ir.Value]) -> bool:
    """Whether a node's inputs are all FP16 already, but for fill values that FP16 holds exactly."""

    def exact(value: ir.Value) -> bool:
        array = constant_of(value)
        return value.dtype == HALF or (array is not None and array.size == 1 and array.item() in (0, np.inf, -np.inf))

    return any(value.dtype == HALF for value in values) and all(map(exact, values))
