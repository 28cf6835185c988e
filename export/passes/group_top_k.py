"""The K least of N values lie in the K groups with the least minima, so TopK sorts N/g + Kg values in place of N."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from calibration.fp16.conversion import ALWAYS_FP32, unsafe_in_half
from export.passes.limits import sorts_in_series
from export.passes.shorten_sorts import axis_of, sorts
from onnx_graphs import Builder, inputs_of, name_of, shape_of, tidy

#: Up to this many sorts in series cost less than the kernels that the groups add.
MOST_IN_SERIES = 8


def serial_sorts(model: ir.Model) -> list[ir.Node]:
    """The TopKs that grouping speeds up: those that keep a few values of a long last axis."""
    found = []
    for node in sorts(model):
        if node.graph is not model.graph:  # Subgraphs are left alone.
            continue
        shape = shape_of(node.inputs[0])
        if axis_of(node) == len(shape) - 1 and _is_serial(shape[-1], shape_of(node.outputs[0])[-1]):
            found.append(node)
    return found


def _is_serial(length: int, k: int) -> bool:
    return sorts_in_series(length, k) > MOST_IN_SERIES and length >= 4 * k


def group_top_k(model: ir.Model) -> ir.Model:
    """In place. Values are exact; ties come in no particular order."""
    nodes = serial_sorts(model)
    in_fp32 = unsafe_in_half(model) if nodes else set()
    for node in nodes:
        op, keys = Builder(model.graph, name_of(node)), inputs_of(node)[0]
        largest = node.attributes.get_int("largest", 1)
        values, places = _top_k(op, keys, shape_of(keys), shape_of(node.outputs[0])[-1], largest)
        op.replace(node, values, op.cast(places, ir.DataType.INT64))
        if node.name in in_fp32:
            op.add_metadata({ALWAYS_FP32: "1"})
    return tidy(model)


def _group_size(length: int, k: int) -> int:
    """A size near sqrt(length / k), which sorts the fewest values. One that divides the length spares a copy."""
    ideal = round(math.sqrt(length / k))
    sizes = range(max(2, ideal * 2 // 3), ideal * 3 // 2 + 1)
    dividing = [size for size in sizes if length % size == 0]
    return min(dividing or sizes, key=lambda size: abs(size - ideal))


def _top_k(op: Builder, keys: ir.Value, shape: tuple[int, ...], k: int, largest: int) -> tuple[ir.Value, ir.Value]:
    """The k best values along the last axis, and their indices as int32."""
    *rows, length = shape
    if not _is_serial(length, k):
        values, places = op.multiple(2, "TopK", keys, [k], axis=-1, largest=largest, sorted=1)
        return values, op.cast(places, ir.DataType.INT32)

    # Group g holds the values at g, g + groups, g + 2 groups, and so on.
    size = _group_size(length, k)
    groups, left_over = divmod(length, size)
    in_groups = op("Slice", keys, [0], [size * groups], [-1]) if left_over else keys
    grouped = op("Reshape", in_groups, [*rows, size, groups])
    best = op("ReduceMax" if largest else "ReduceMin", grouped, [-2], keepdims=0)
    _, winners = _top_k(op, best, (*rows, groups), k, largest)

    members = op("Add", op("Unsqueeze", winners, [-2]), op.constant(groups * np.arange(size)[:, None], np.int32))
    members = op("Reshape", members, [*rows, size * k])
    if left_over:
        rest = op("Expand", op.constant(np.arange(size * groups, length), np.int32), [*rows, left_over])
        members = op("Concat", members, rest, axis=-1)
    candidates = op("GatherElements", keys, members, axis=-1)
    values, places = _top_k(op, candidates, (*rows, size * k + left_over), k, largest)
    return values, op("GatherElements", members, places, axis=-1)
