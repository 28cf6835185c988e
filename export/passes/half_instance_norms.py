"""InstanceNormalization(x) = x gain + offset, with each channel's gain and offset found in one pass over x.

For the operator itself in FP32, an engine stores two FP32 copies of the feature map. For this form it stores none.
"""

from __future__ import annotations

import onnx_ir as ir

from calibration.fp16.conversion import ALWAYS_FP32
from onnx_graphs import Builder, dtype_of, inputs_of, name_of, shape_of, tidy


def half_instance_norms(model: ir.Model) -> ir.Model:
    """Rewrites, in place, each InstanceNormalization of a batch of one."""
    for node in list(model.graph):
        if node.op_type != "InstanceNormalization" or shape_of(node.inputs[0])[0] != 1:
            continue
        op = Builder(model.graph, name_of(node))
        result = _normalised(op, node)
        op.add_metadata({ALWAYS_FP32: "1"})
        op.replace(node, result)
    return tidy(model)


def _normalised(op: Builder, node: ir.Node) -> ir.Value:
    features, weight, bias = inputs_of(node)
    shape = shape_of(features)
    axes = list(range(2, len(shape)))

    # Take both moments about the middle pixel. About zero, a large mean would cost the variance its digits.
    middle = [side // 2 for side in shape[2:]]
    pivot = op("Slice", features, middle, [place + 1 for place in middle], axes)
    shifted = op("Sub", features, pivot)
    moments = op("ReduceMean", op("Concat", shifted, op("Mul", shifted, shifted), axis=0), axes, keepdims=0)
    shifted_mean = op("Gather", moments, op.constant(0, "int64"))
    mean_square = op("Gather", moments, op.constant(1, "int64"))

    epsilon = op.constant(node.attributes.get_float("epsilon", 1e-5), dtype_of(features))
    variance = op("Relu", op("Sub", mean_square, op("Mul", shifted_mean, shifted_mean)))
    gain = op("Div", weight, op("Sqrt", op("Add", variance, epsilon)))
    mean = op("Add", op("Reshape", pivot, [-1]), shifted_mean)
    offset = op("Sub", bias, op("Mul", mean, gain))

    # Apply them to a flat view. On the map itself, an engine would keep the first pass's FP32 copy for this one.
    flat, gain, offset = (op("Reshape", value, [*shape[:2], -1]) for value in (features, gain, offset))
    return op("Reshape", op("Add", op("Mul", flat, gain), offset), shape)
