"""A sort of any length, from TopKs that are all short.

Leighton's columnsort orders s columns of r values, if s divides r and r >= 2 (s - 1)^2:
sort the columns; deal the values out across them; sort; undo the deal; sort; sort again, half a column along.
A column that is still too long is sorted the same way, so a 4K frame takes 16 TopKs.
Up to twice the limit, one round does: the excess is exchanged with the last values of the rest, and both are sorted.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from onnx_graphs import Builder


@dataclass(frozen=True)
class _Layout:
    columns: int
    rows: int
    #: The number of comparisons, roughly.
    cost: float


def _cost(length: int, limit: int) -> float:
    if length > 2 * limit:
        return _layout(length, limit).cost
    return (length + 2 * max(0, length - limit)) * math.log2(length)


@cache
def _layout(length: int, limit: int) -> _Layout:
    """The cheapest grid that holds `length` values and meets columnsort's conditions."""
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
class Sorter:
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
        if length <= 2 * self.limit:
            return self._exchange_and_sort(keys, length - self.limit)

        layout = _layout(length, self.limit)
        columns, rows = layout.columns, layout.rows
        padding = columns * rows - length
        if padding:
            keys = op("Pad", keys, [0, 0, 0, padding], op.constant(self._last_value(), self.dtype))

        # Sort the columns. Then deal the values out and sort, and undo the deal and sort.
        keys, order = self.sort(op("Reshape", keys, [-1, rows]), rows)
        order = op("Reshape", order, [-1, columns, rows])
        order = op("Add", order, op.constant(rows * np.arange(columns)[:, None], np.int32))
        for grid in ([-1, rows, columns], [-1, columns, rows]):
            keys = op("Transpose", op("Reshape", keys, grid), perm=[0, 2, 1])
            order = op("Transpose", op("Reshape", order, grid), perm=[0, 2, 1])
            keys, order = self._sort_runs(keys, order, rows, columns * rows)

        # Sort once more, half a column along. The first and the last half column are in place already.
        middle_length = (columns - 1) * rows
        cuts = [rows // 2, middle_length, rows // 2]
        first_keys, keys, last_keys = op.multiple(3, "Split", keys, cuts, axis=1)
        first_order, order, last_order = op.multiple(3, "Split", order, cuts, axis=1)
        keys, order = self._sort_runs(keys, order, rows, middle_length)
        keys = op("Concat", first_keys, keys, last_keys, axis=1)
        order = op("Concat", first_order, order, last_order, axis=1)
        if padding:
            return op("Slice", keys, [0], [length], [1]), self._drop_padding(order, length, padding)
        return keys, order

    def break_ties(self, keys: ir.Value, order: ir.Value, length: int) -> ir.Value:
        """Reorders `order` so that equal keys come by index. It sorts again, by (run of equal keys, index)."""
        op = self.op
        previous = op("Slice", keys, [0], [length - 1], [1])
        following = op("Slice", keys, [1], [length], [1])
        starts_a_run = op.cast(op("Not", op("Equal", previous, following)), ir.DataType.INT32)
        # Number the runs by a cumulative sum, in doubling steps: TensorRT would run CumSum as a loop.
        run = op("Pad", starts_a_run, [0, 1, 0, 0])
        step = 1
        while step < length:
            run = op("Add", run, op("Pad", op("Slice", run, [0], [length - step], [1]), [0, step, 0, 0]))
            step *= 2
        rank = op("Add", op("Mul", op.cast(run, ir.DataType.INT64), [length]), op.cast(order, ir.DataType.INT64))
        _, moves = Sorter(op, False, np.dtype(np.int64), self.limit).sort(rank, length)
        return op("GatherElements", order, moves, axis=1)

    def _exchange_and_sort(self, keys: ir.Value, excess: int) -> tuple[ir.Value, ir.Value]:
        """Sorts rows of `limit + excess` values in one round, where the excess is at most the limit."""
        op, limit = self.op, self.limit
        head, rest = op.multiple(2, "Split", keys, [limit, excess], axis=1)
        last, places = op.multiple(2, "TopK", head, [excess], axis=-1, largest=int(not self.descending), sorted=1)
        rest, rest_order = self.sort(rest, excess)
        last_order, rest_order = op.cast(places, ir.DataType.INT32), op("Add", rest_order, op.constant(limit, np.int32))
        swap = op("Greater" if self.descending else "Less", rest, last)

        def exchanged(whole: ir.Value, own: ir.Value, other: ir.Value) -> tuple[ir.Value, ir.Value]:
            front = op("ScatterElements", whole, places, op("Where", swap, other, own), axis=1)
            return front, op("Where", swap, own, other)

        head_order = self._down_the_rows(np.arange(limit), like=rest_order)
        head, rest = exchanged(head, last, rest)
        head_order, rest_order = exchanged(head_order, last_order, rest_order)
        head, head_order = self._sort_runs(head, head_order, limit, limit)
        rest, rest_order = self._sort_runs(rest, rest_order, excess, excess)
        return op("Concat", head, rest, axis=1), op("Concat", head_order, rest_order, axis=1)

    def _down_the_rows(self, row: NDArray[np.int64], like: ir.Value) -> ir.Value:
        """`row`, once for each row of `like`. It is broadcast, since the number of rows may not be known."""
        zeros = self.op("Min", self.op("Slice", like, [0], [1], [1]), self.op.constant(0, np.int32))
        return self.op("Add", zeros, self.op.constant(row, np.int32))

    def _sort_runs(self, keys: ir.Value, order: ir.Value, run: int, length: int) -> tuple[ir.Value, ir.Value]:
        """Sorts each `run` neighbouring keys by themselves, and their order with them. Gives rows of `length`."""
        keys, moves = self.sort(self.op("Reshape", keys, [-1, run]), run)
        order = self.op("GatherElements", self.op("Reshape", order, [-1, run]), moves, axis=1)
        return self.op("Reshape", keys, [-1, length]), self.op("Reshape", order, [-1, length])

    def _last_value(self) -> float:
        """The value that sorts behind all others, for padding."""
        if self.dtype.kind == "f":
            return -math.inf if self.descending else math.inf
        return np.iinfo(self.dtype).min if self.descending else np.iinfo(self.dtype).max

    def _drop_padding(self, order: ir.Value, length: int, padding: int) -> ir.Value:
        """The order without the padding. A real value that tied with it, and sorted behind it, takes its place."""
        op, boundary = self.op, self.op.constant(length, np.int32)
        kept, cut = op.multiple(2, "Split", order, [length, padding], axis=1)
        # Padding has the largest indices, so both lists begin with those that must be exchanged.
        suspects, places = op.multiple(2, "TopK", kept, [padding], axis=-1, largest=1, sorted=1)
        strays, _ = op.multiple(2, "TopK", cut, [padding], axis=-1, largest=0, sorted=1)
        replacements = op("Where", op("Less", suspects, boundary), suspects, strays)
        return op("ScatterElements", kept, places, replacements, axis=1)
