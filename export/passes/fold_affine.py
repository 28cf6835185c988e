"""Conv1x1(g x + b; W, c) becomes Conv1x1(x; W diag(g), c + W b): a norm's weight and bias go into the next layer.

The onnxscript rewriter has such a rule, but only for a scalar g and b.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from onnx_graphs import Builder, constant_of, inputs_of, is_pointwise, shape_of, tidy


def fold_affine(model: ir.Model) -> ir.Model:
    """In place. A layer in INT8 has no constant weights, and keeps the input that its range was measured on."""
    for node in filter(is_pointwise, list(model.graph)):
        shifted = _channelwise(inputs_of(node)[0], "Add")
        if shifted is None or (scaled := _channelwise(shifted[0], "Mul")) is None:
            continue
        weights, *bias = (np.asarray(constant_of(value)) for value in inputs_of(node)[1:])
        op = Builder(model.graph, f"{node.name}/folded")
        node.resize_inputs(3)
        node.replace_input_with(0, scaled[0])
        node.replace_input_with(1, op.constant(weights * scaled[1][:, None, None], weights.dtype))
        node.replace_input_with(2, op.constant(weights[..., 0, 0] @ shifted[1] + sum(bias), weights.dtype))
    return tidy(model)


def _channelwise(value: ir.Value, op_type: str) -> tuple[ir.Value, NDArray[np.floating]] | None:
    """x and c, if `value` is op(x, c) with one constant for each channel."""
    node, channels = value.producer(), shape_of(value)[1]
    if node is None or node.op_type != op_type or (constant := constant_of(node.inputs[1])) is None:
        return None
    fits = constant.shape in ((channels, 1, 1), (1, channels, 1, 1)) and shape_of(node.inputs[0]) == shape_of(value)
    return (inputs_of(node)[0], constant.ravel()) if fits else None
