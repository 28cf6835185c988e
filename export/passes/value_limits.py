"""Upper bounds on the magnitude of a graph's values, which hold on any frame. Only what follows a norm has one."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from onnx_graphs import constant_of, inputs_of, made_by, shape_of

_REARRANGES = ("Flatten", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze")


def channel_limits(convolution: ir.Node) -> NDArray[np.float64]:
    """The bound for each channel of a convolution's result. It is infinite where nothing is known."""
    source, weights, *bias = inputs_of(convolution)
    filters = constant_of(weights)
    if filters is None:
        return np.full(shape_of(weights)[0], np.inf)
    groups = convolution.attributes.get_int("group", 1)
    previous = made_by(source, "Conv")
    input_limits = channel_limits(previous) if previous else np.full(groups, limit(source))
    group_limits = input_limits.reshape(groups, -1).max(1)
    gains = np.abs(filters).reshape(groups, len(filters) // groups, -1).sum(2, dtype=np.float64)
    # A gain is kept above zero, since zero times an infinite bound is NaN.
    return (np.maximum(gains, 1e-30) * group_limits[:, None]).ravel() + sum(map(limit, bias))


def limit(value: ir.Value) -> float:
    """The bound for a whole tensor."""
    constant = constant_of(value)
    if constant is not None:
        return max(float(np.abs(constant).max()), 1e-30)
    node = value.producer()
    if node is None:
        return math.inf
    first, *others = inputs_of(node)
    # Of n values whose mean square is 1, none is above sqrt(n).
    count = _normalised_count(node)
    if count:
        return math.sqrt(count)
    if node.op_type == "LayerNormalization":
        count = math.prod(shape_of(first)[node.attributes.get_int("axis", -1) :])
        return math.sqrt(count) * limit(others[0]) + sum(map(limit, others[1:]))
    if node.op_type in _REARRANGES:
        return limit(first)
    # Sums and products are followed only if one side is a constant, so that the search never branches.
    if node.op_type in ("Add", "Mul") and constant_of(others[0]) is not None:
        return limit(first) + limit(others[0]) if node.op_type == "Add" else limit(first) * limit(others[0])
    return float(channel_limits(node).max()) if node.op_type == "Conv" else math.inf


def _normalised_count(node: ir.Node) -> int:
    """Returns n if the node is x / sqrt(mean(x^2) + epsilon) with n values in each mean, and else 0."""
    if node.op_type not in ("Div", "Mul"):
        return 0
    numerator, divisor = inputs_of(node)
    if node.op_type == "Mul":
        reciprocal = made_by(divisor, "Reciprocal")
        if reciprocal is None:
            return 0
        divisor = inputs_of(reciprocal)[0]

    root = made_by(divisor, "Sqrt")
    total = made_by(root.inputs[0], "Add") if root else None
    if total is None:
        return 0
    mean, epsilon = made_by(total.inputs[0], "ReduceMean"), constant_of(total.inputs[1])
    if mean is None or epsilon is None or not epsilon.min() >= 0:
        return 0
    if not mean.attributes.get_int("keepdims", 1) or not _is_square_of(mean.inputs[0], numerator):
        return 0
    return math.prod(shape_of(numerator)) // math.prod(shape_of(mean.outputs[0]))


def _is_square_of(value: ir.Value | None, base: ir.Value) -> bool:
    node = made_by(value, "Mul", "Pow")
    if node is None or node.inputs[0] is not base:
        return False
    if node.op_type == "Mul":
        return node.inputs[1] is base
    return bool(np.all(constant_of(node.inputs[1]) == 2))
