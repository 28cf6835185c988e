"""The exact lowering: TopK(x, K > 3840) becomes columnsort, whose every sort is short.

Leighton's columnsort orders s columns of r values, if s divides r and r >= 2 (s - 1)^2:
sort the columns; deal the values out across them; sort; undo the deal; sort; sort again, half a column along.
A column that is still too long is sorted the same way, so a 4K frame takes 16 TopKs.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx_ir as ir

from calibration.graphs import Builder, constant_of, name_of, shape_of, tidy

#: The largest K that TensorRT builds.
LONGEST_SORT = 3840


@dataclass(frozen=True)
class _Layout:
    columns: int
    rows: int
    #: Comparisons, roughly.
    cost: float


def _cost(length: int, limit: int) -> float:
    return length * math.log2(length) if length <= limit else _layout(length, limit).cost


@cache
def _layout(length: int, limit: int) -> _Layout:
    layouts = []
    for columns in range(2, round(length ** (1 / 3)) + 3):
        step = math.lcm(columns, 2)
        rows = step * math.ceil(max(length / columns, 2 * (columns - 1) ** 2) / step)
        padding = columns * rows - length
        if rows < length and padding <= min(limit, length):
            repair = 4 * length if padding else 0
            layouts.append(_Layout(columns, rows, 4 * columns * _cost(rows, limit) + repair))
    return min(layouts, key=lambda layout: layout.cost)


@dataclass(frozen=True)
class _Sorter:
    op: Builder
    descending: bool
    dtype: np.dtype
    limit: int

    def sort(self, keys: ir.Value, length: int) -> tuple[ir.Value, ir.Value]:
        """The sorted rows of a matrix, and where each value came from, as int32."""
        op = self.op
        if length <= self.limit:
            keys, order = op.multiple(2, "TopK", keys, [length], axis=-1, largest=int(self.descending), sorted=1)
            return keys, op.cast(order, ir.DataType.INT32)

        layout = _layout(length, self.limit)
        s, r = layout.columns, layout.rows
        if padding := s * r - length:
            keys = op("Pad", keys, [0, 0, 0, padding], op.constant(self._last_value(), self.dtype))

        keys, order = self.sort(op("Reshape", keys, [-1, r]), r)
        order = op("Add", op("Reshape", order, [-1, s, r]), op.constant(r * np.arange(s)[:, None], np.int32))
        for grid in ([-1, r, s], [-1, s, r]):
            keys, order = (op("Transpose", op("Reshape", x, grid), perm=[0, 2, 1]) for x in (keys, order))
            keys, order = self._sort_runs(keys, order, r, s * r)

        cuts = [r // 2, (s - 1) * r, r // 2]
        key_parts, order_parts = (op.multiple(3, "Split", x, cuts, axis=1) for x in (keys, order))
        keys, order = self._sort_runs(key_parts[1], order_parts[1], r, cuts[1])
        keys = op("Concat", key_parts[0], keys, key_parts[2], axis=1)
        order = op("Concat", order_parts[0], order, order_parts[2], axis=1)
        if padding:
            return op("Slice", keys, [0], [length], [1]), self._drop_padding(order, length, padding)
        return keys, order

    def _sort_runs(self, keys: ir.Value, order: ir.Value, run: int, length: int) -> tuple[ir.Value, ir.Value]:
        keys, moves = self.sort(self.op("Reshape", keys, [-1, run]), run)
        order = self.op("GatherElements", self.op("Reshape", order, [-1, run]), moves, axis=1)
        return self.op("Reshape", keys, [-1, length]), self.op("Reshape", order, [-1, length])

    def _last_value(self) -> float:
        if self.dtype.kind == "f":
            return -math.inf if self.descending else math.inf
        return np.iinfo(self.dtype).min if self.descending else np.iinfo(self.dtype).max

    def _drop_padding(self, order: ir.Value, length: int, padding: int) -> ir.Value:
        """A real value that ties with the padding may have sorted behind it: give it the padding's place."""
        op, boundary = self.op, self.op.constant(length, np.int32)
        kept, cut = op.multiple(2, "Split", order, [length, padding], axis=1)
        # Padding has the largest indices, so both lists begin with those that must be exchanged.
        suspects, places = op.multiple(2, "TopK", kept, [padding], axis=-1, largest=1, sorted=1)
        strays, _ = op.multiple(2, "TopK", cut, [padding], axis=-1, largest=0, sorted=1)
        return op(
            "ScatterElements", kept, places, op("Where", op("Less", suspects, boundary), suspects, strays), axis=1
        )


def long_sorts(model: ir.Model, limit: int = LONGEST_SORT) -> list[ir.Node]:
    return [node for node in model.graph if node.op_type == "TopK" and _k(node) > limit]


def _k(node: ir.Node) -> int:
    k = constant_of(node.inputs[1])
    return int(k.item()) if k is not None else shape_of(node.outputs[0])[node.attributes.get_int("axis", -1)]


def shorten_sorts(model: ir.Model, limit: int = LONGEST_SORT) -> ir.Model:
    """Rewrites, in place, every TopK with K above `limit`. Values are exact; ties come in no particular order."""
    for node in long_sorts(model, limit):
        _replace(node, model.graph, limit)
    assert not long_sorts(model, limit)
    return tidy(model)


def _replace(node: ir.Node, graph: ir.Graph, limit: int) -> None:
    keys, op, k = node.inputs[0], Builder(graph, name_of(node)), _k(node)
    assert keys is not None and keys.dtype is not None
    shape = list(shape_of(keys))
    sorter = _Sorter(op, bool(node.attributes.get_int("largest", 1)), keys.dtype.numpy(), limit)

    axis, swap = node.attributes.get_int("axis", -1) % len(shape), list(range(len(shape)))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    *others, length = (shape[i] for i in swap)

    def swap_axes(x: ir.Value) -> ir.Value:
        return x if axis == len(shape) - 1 else op("Transpose", x, perm=swap)

    def as_output(x: ir.Value) -> ir.Value:
        return swap_axes(op("Reshape", op("Slice", x, [0], [k], [1]) if k < length else x, [*others, k]))

    values, order = map(as_output, sorter.sort(op("Reshape", swap_axes(keys), [-1, length]), length))
    outputs = [values, op.cast(order, ir.DataType.INT64)]
    ir.convenience.replace_nodes_and_values(graph, node, [node], op.nodes, node.outputs, outputs)
