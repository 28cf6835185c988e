"""A moving average of n values from log n sums: S(a + b)[i] = S(a)[i] + S(b)[i + a].

ONNX Runtime adds up every window anew, one value at a time.
"""

from __future__ import annotations

import math

import onnx_ir as ir

from calibration.fp16.conversion import ALWAYS_FP32
from onnx_graphs import Builder, dtype_of, inputs_of, name_of, shape_of, tidy

_LONG = 9


def long_averages(model: ir.Model) -> ir.Model:
    """In place, for windows that move a pixel at a time over a map with no padding."""
    for node in list(model.graph):
        given = node.attributes
        window = given.get_ints("kernel_shape", ()) if node.op_type == "AveragePool" else ()
        steps = {*given.get_ints("strides", ()), *given.get_ints("dilations", ())}
        is_padded = any(given.get_ints("pads", ())) or given.get_string("auto_pad", "NOTSET").startswith("SAME")
        if math.prod(window) < _LONG or steps - {1} or is_padded:
            continue
        op, x = Builder(model.graph, name_of(node)), inputs_of(node)[0]
        total = x
        for axis, count in enumerate(window, start=2):
            total = _moving_sum(op, total, axis, shape_of(x)[axis], count)
        op.replace(node, op("Mul", total, op.constant(1 / math.prod(window), dtype_of(x))))
        op.add_metadata({ALWAYS_FP32: "1"})  # A sum may not fit in FP16 where its mean does.
    return tidy(model)


def _moving_sum(op: Builder, x: ir.Value, axis: int, length: int, count: int) -> ir.Value:
    if count == 1:
        return x

    def shifted(sums: ir.Value, start: int) -> ir.Value:
        return op("Slice", sums, [start], [start + length - count + 1], [axis])

    if count % 2:
        return op("Add", shifted(_moving_sum(op, x, axis, length, count - 1), 0), shifted(x, count - 1))
    halves = _moving_sum(op, x, axis, length, count // 2)
    return op("Add", shifted(halves, 0), shifted(halves, count // 2))
