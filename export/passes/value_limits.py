"""How large a value can be on any frame. Only what follows a norm has such a limit."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from onnx_graphs import constant_of, inputs_of, made_by, shape_of

_REARRANGES = ("Flatten", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze")


def channel_limits(convolution: ir.Node) -> NDArray[np.float64]:
    """For each channel of its result. Infinite where nothing is known."""
    x, weights, *bias = inputs_of(convolution)
    filters, groups = constant_of(weights), convolution.attributes.get_int("group", 1)
    if filters is None:
        return np.full(shape_of(weights)[0], np.inf)
    before = made_by(x, "Conv")
    reads = channel_limits(before).reshape(groups, -1).max(1) if before else np.full(groups, limit(x))
    gains = np.abs(filters).reshape(groups, len(filters) // groups, -1).sum(2, dtype=np.float64)
    return (np.maximum(gains, 1e-30) * reads[:, None]).ravel() + sum(map(limit, bias))


def limit(value: ir.Value) -> float:
    if (constant := constant_of(value)) is not None:
        return max(float(np.abs(constant).max()), 1e-30)
    if (node := value.producer()) is None:
        return math.inf
    first, *others = inputs_of(node)
    if count := _normalises(node):
        return math.sqrt(count)
    if node.op_type == "LayerNormalization":
        count = math.prod(shape_of(first)[node.attributes.get_int("axis", -1) :])
        return math.sqrt(count) * limit(others[0]) + sum(map(limit, others[1:]))
    if node.op_type in _REARRANGES:
        return limit(first)
    # Only with a constant, so that the search goes down one line of nodes.
    if node.op_type in ("Add", "Mul") and constant_of(others[0]) is not None:
        return limit(first) + limit(others[0]) if node.op_type == "Add" else limit(first) * limit(others[0])
    return float(channel_limits(node).max()) if node.op_type == "Conv" else math.inf


def _normalises(node: ir.Node) -> int:
    """n, if the node is x / sqrt(mean(x^2) + epsilon) with n values in each mean; else 0."""
    if node.op_type not in ("Div", "Mul"):
        return 0
    x, divisor = inputs_of(node)
    inverse = made_by(divisor, "Reciprocal")
    if (inverse is not None) != (node.op_type == "Mul"):
        return 0
    root = made_by(inverse.inputs[0] if inverse else divisor, "Sqrt")
    total = made_by(root.inputs[0], "Add") if root else None
    epsilon = constant_of(total.inputs[1]) if total else None
    mean = made_by(total.inputs[0], "ReduceMean") if total and epsilon is not None and epsilon.min() >= 0 else None
    square = made_by(mean.inputs[0], "Mul", "Pow") if mean else None
    if mean is None or square is None or square.inputs[0] is not x or not mean.attributes.get_int("keepdims", 1):
        return 0
    is_square = square.inputs[1] is x if square.op_type == "Mul" else np.all(constant_of(square.inputs[1]) == 2)
    return math.prod(shape_of(x)) // math.prod(shape_of(mean.outputs[0])) if is_square else 0
