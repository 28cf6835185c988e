"""The exact lowering, as an ONNX pass: every TopK that TensorRT would refuse becomes TopKs that it builds."""

from __future__ import annotations

import onnx_ir as ir

from export.passes.columnsort import Sorter
from export.passes.limits import LONGEST_SORT, top_k_takes_axis
from onnx_graphs import Builder, constant_of, inputs_of, name_of, tidy
from runtime.errors import ModelError

#: A TopK with this metadata key keeps equal values in the order of their indices, which TensorRT's own does not.
STABLE = "fairweather.stable"


def sorts(model: ir.Model) -> list[ir.Node]:
    return [node for node in model.graph.all_nodes() if node.op_type == "TopK"]


def long_sorts(model: ir.Model, limit: int = LONGEST_SORT) -> list[ir.Node]:
    return [node for node in sorts(model) if _k(node) > limit]


def shorten_sorts(model: ir.Model, limit: int = LONGEST_SORT) -> ir.Model:
    """In place. Values are exact; ties come in no particular order, except in a TopK marked STABLE."""
    for node in sorts(model):
        node.attributes["sorted"] = ir.AttrInt64("sorted", 1)
        shape = inputs_of(node)[0].shape
        has_unsupported_axis = shape is not None and not top_k_takes_axis(axis_of(node), len(shape))
        if _k(node) > limit or has_unsupported_axis or STABLE in node.metadata_props:
            _replace(node, limit)
    return tidy(model)


def axis_of(node: ir.Node) -> int:
    shape = inputs_of(node)[0].shape
    assert shape is not None
    return node.attributes.get_int("axis", -1) % len(shape)


def _k(node: ir.Node) -> int:
    k = constant_of(node.inputs[1])
    return int(k.item()) if k is not None else _length(node, node.outputs[0], "the number of values that it keeps")


def _length(node: ir.Node, value: ir.Value, what: str) -> int:
    length = None if value.shape is None else value.shape[node.attributes.get_int("axis", -1)]
    if not isinstance(length, int):
        raise ModelError(f"{node.name} cannot be lowered: {what} is not fixed by the shapes of the model's inputs")
    return length


def _replace(node: ir.Node, limit: int) -> None:
    keys, graph, k = inputs_of(node)[0], node.graph, _k(node)
    length = _length(node, keys, "the length that it sorts")
    assert keys.dtype is not None and keys.shape is not None and isinstance(graph, ir.Graph)
    op = Builder(graph, name_of(node))
    sorter = Sorter(op, bool(node.attributes.get_int("largest", 1)), keys.dtype.numpy(), limit)

    axis, swap = axis_of(node), list(range(len(keys.shape)))
    swap[axis], swap[-1] = swap[-1], swap[axis]

    def swap_axes(x: ir.Value) -> ir.Value:
        return x if axis == len(swap) - 1 else op("Transpose", x, perm=swap)

    values, order = sorter.sort(op("Reshape", last := swap_axes(keys), [-1, length]), length)
    if STABLE in node.metadata_props and length > 1:
        order = sorter.break_ties(values, order, length)
    if keys.shape.is_static():
        shape = op.constant([*(keys.shape.numpy()[i] for i in swap[:-1]), k], "int64")
    else:
        shape = op("Concat", op("Slice", op("Shape", last), [0], [-1]), [k], axis=0)
    values, order = (
        swap_axes(op("Reshape", op("Slice", x, [0], [k], [1]) if k < length else x, shape)) for x in (values, order)
    )
    op.replace(node, values, op.cast(order, ir.DataType.INT64))
