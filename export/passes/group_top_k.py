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
    last_axis = [x for x in sorts(model) if x.graph is model.graph and axis_of(x) == len(shape_of(x.inputs[0])) - 1]
    return [x for x in last_axis if _is_serial(shape_of(x.inputs[0])[-1], shape_of(x.outputs[0])[-1])]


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


def _top_k(op: Builder, keys: ir.Value, shape: tuple[int, ...], k: int, largest: int) -> tuple[ir.Value, ir.Value]:
    *rows, length = shape
    if not _is_serial(length, k):
        values, places = op.multiple(2, "TopK", keys, [k], axis=-1, largest=largest, sorted=1)
        return values, op.cast(places, ir.DataType.INT32)

    # A group is every so-many-th value. A size that leaves none over saves a copy.
    ideal = round(math.sqrt(length / k))
    size = min(range(max(2, ideal * 2 // 3), ideal * 3 // 2 + 1), key=lambda x: (length % x > 0, abs(x - ideal)))
    groups, left_over = divmod(length, size)
    grouped = op("Reshape", op("Slice", keys, [0], [size * groups], [-1]) if left_over else keys, [*rows, size, groups])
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
