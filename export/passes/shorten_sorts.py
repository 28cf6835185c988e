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
    """How many values a TopK keeps."""
    k = constant_of(node.inputs[1])
    if k is not None:
        return int(k.item())
    return _length(node, node.outputs[0], "the number of values that it keeps")


def _length(node: ir.Node, value: ir.Value, what: str) -> int:
    """The length of `value` along the TopK's axis. `what` names it in the error, if it is not known."""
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

    # The sorter takes the rows of a matrix, so the sorted axis goes last, and back again afterwards.
    axis = axis_of(node)
    swap = list(range(len(keys.shape)))
    swap[axis], swap[-1] = swap[-1], swap[axis]

    def swap_axes(value: ir.Value) -> ir.Value:
        return value if axis == len(swap) - 1 else op("Transpose", value, perm=swap)

    swapped_keys = swap_axes(keys)
    values, order = sorter.sort(op("Reshape", swapped_keys, [-1, length]), length)
    if STABLE in node.metadata_props and length > 1:
        order = sorter.break_ties(values, order, length)
    if keys.shape.is_static():
        other_lengths = [keys.shape.numpy()[other] for other in swap[:-1]]
        shape = op.constant([*other_lengths, k], "int64")
    else:
        shape = op("Concat", op("Slice", op("Shape", swapped_keys), [0], [-1]), [k], axis=0)

    def as_output(rows: ir.Value) -> ir.Value:
        first_k = op("Slice", rows, [0], [k], [1]) if k < length else rows
        return swap_axes(op("Reshape", first_k, shape))

    op.replace(node, as_output(values), op.cast(as_output(order), ir.DataType.INT64))
