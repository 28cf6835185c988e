"""InstanceNormalization(x) = x gain + offset, with each channel's gain and offset found in one pass over x.

As one FP32 operator, an engine stores two FP32 copies of the map for it. This way it stores none.
"""

from __future__ import annotations

import onnx_ir as ir

from calibration.fp16.conversion import ALWAYS_FP32
from onnx_graphs import Builder, dtype_of, inputs_of, name_of, shape_of, tidy


def half_instance_norms(model: ir.Model) -> ir.Model:
    """In place, for a batch of one."""
    for node in list(model.graph):
        if node.op_type != "InstanceNormalization" or shape_of(node.inputs[0])[0] != 1:
            continue
        op, (x, weight, bias) = Builder(model.graph, name_of(node)), inputs_of(node)
        shape = shape_of(x)
        axes, middle = list(range(2, len(shape))), [side // 2 for side in shape[2:]]
        # Squares are taken about one of the map's own values, so that the variance loses no digits.
        pivot = op("Slice", x, middle, [place + 1 for place in middle], axes)
        apart = op("Sub", x, pivot)
        both = op("ReduceMean", op("Concat", apart, op("Mul", apart, apart), axis=0), axes, keepdims=0)
        shift, square = (op("Gather", both, op.constant(index, "int64")) for index in range(2))
        epsilon = op.constant(node.attributes.get_float("epsilon", 1e-5), dtype_of(x))
        gain = op("Div", weight, op("Sqrt", op("Add", op("Relu", op("Sub", square, op("Mul", shift, shift))), epsilon)))
        offset = op("Sub", bias, op("Mul", op("Add", op("Reshape", pivot, [-1]), shift), gain))
        # On a view of its own, or an engine would keep the first pass's FP32 copy of the map for it.
        flat, gain, offset = (op("Reshape", value, [*shape[:2], -1]) for value in (x, gain, offset))
        result = op("Reshape", op("Add", op("Mul", flat, gain), offset), shape)
        op.add_metadata({ALWAYS_FP32: "1"})
        op.replace(node, result)
    return tidy(model)
