"""A moving average of n values from log n sums: S(a + b)[i] = S(a)[i] + S(b)[i + a].

S(n)[i] is the sum of n values from i on. This is for the CPU: ONNX Runtime adds up every window anew.
"""

from __future__ import annotations

import math

import onnx_ir as ir

from calibration.fp16.conversion import ALWAYS_FP32
from onnx_graphs import Builder, dtype_of, inputs_of, name_of, shape_of, tidy

#: A window of fewer values stays an AveragePool.
_LONG = 9


def long_averages(model: ir.Model) -> ir.Model:
    """Rewrites, in place, each long AveragePool that has a stride of 1 and no padding."""
    for node in filter(_is_long_average, list(model.graph)):
        op = Builder(model.graph, name_of(node))
        features = inputs_of(node)[0]
        window = node.attributes["kernel_shape"].as_ints()
        total = features
        for axis, count in enumerate(window, start=2):
            total = _moving_sum(op, total, axis, shape_of(features)[axis], count)
        op.replace(node, op("Mul", total, op.constant(1 / math.prod(window), dtype_of(features))))
        op.add_metadata({ALWAYS_FP32: "1"})  # A sum may not fit in FP16 where its mean does.
    return tidy(model)


def _is_long_average(node: ir.Node) -> bool:
    if node.op_type != "AveragePool":
        return False
    given = node.attributes
    steps = [*given.get_ints("strides", ()), *given.get_ints("dilations", ())]
    is_padded = any(given.get_ints("pads", ())) or given.get_string("auto_pad", "NOTSET").startswith("SAME")
    is_long = math.prod(given.get_ints("kernel_shape", ())) >= _LONG
    return is_long and all(step == 1 for step in steps) and not is_padded


def _moving_sum(op: Builder, values: ir.Value, axis: int, length: int, count: int) -> ir.Value:
    """The sum of every run of `count` values along an axis of this length."""
    if count == 1:
        return values

    def shifted(sums: ir.Value, start: int) -> ir.Value:
        return op("Slice", sums, [start], [start + length - count + 1], [axis])

    if count % 2:
        all_but_last = _moving_sum(op, values, axis, length, count - 1)
        return op("Add", shifted(all_but_last, 0), shifted(values, count - 1))
    halves = _moving_sum(op, values, axis, length, count // 2)
    return op("Add", shifted(halves, 0), shifted(halves, count // 2))
