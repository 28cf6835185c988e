"""Conv1x1(g x + b; W, c) becomes Conv1x1(x; W diag(g), c + W b): a norm's weight and bias go into the next layer.

The onnxscript rewriter has such a rule, but only for a scalar g and b.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from onnx_graphs import Builder, constant_of, inputs_of, is_pointwise, made_by, shape_of, tidy


def fold_affine(model: ir.Model) -> ir.Model:
    """Folds in place. An INT8 layer is skipped (its weights are computed), so its calibrated range stays valid."""
    for node in filter(is_pointwise, list(model.graph)):
        addition = _channelwise(inputs_of(node)[0], "Add")
        if addition is None:
            continue
        scaled, offset = addition
        multiplication = _channelwise(scaled, "Mul")
        if multiplication is None:
            continue
        source, gain = multiplication
        weights, *bias = (np.asarray(constant_of(value)) for value in inputs_of(node)[1:])
        op = Builder(model.graph, f"{node.name}/folded")
        node.resize_inputs(3)
        node.replace_input_with(0, source)
        node.replace_input_with(1, op.constant(weights * gain[:, None, None], weights.dtype))
        node.replace_input_with(2, op.constant(weights[..., 0, 0] @ offset + sum(bias), weights.dtype))
    return tidy(model)


def _channelwise(value: ir.Value, op_type: str) -> tuple[ir.Value, NDArray[np.floating]] | None:
    """Returns (x, c) if `value` is op(x, c), where c holds one constant for each channel."""
    node = made_by(value, op_type)
    constant = constant_of(node.inputs[1]) if node else None
    if node is None or constant is None:
        return None
    channels = shape_of(value)[1]
    is_per_channel = constant.shape in ((channels, 1, 1), (1, channels, 1, 1))
    if not is_per_channel or shape_of(node.inputs[0]) != shape_of(value):
        return None
    return inputs_of(node)[0], constant.ravel()
