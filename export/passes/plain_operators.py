"""Replaces the nodes that JetPack 6's parser refuses or misreads by plainer ones with the same result."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from export.passes.limits import POOLING_LIMIT, top_k_takes_axis
from onnx_graphs import Builder, constant_of, dtype_of, inputs_of, name_of, shape_of, tidy


def plain_operators(model: ir.Model) -> ir.Model:
    """In place."""
    for node in list(model.graph):
        if node.op_type not in _REWRITES:
            continue
        op = Builder(model.graph, name_of(node))
        result = _REWRITES[node.op_type](op, node)
        if result is not None:
            op.add_metadata(node.metadata_props)
            op.replace(node, result)
    return tidy(model)


def has_unsupported_axis(node: ir.Node) -> bool:
    """Whether it is an ArgMax, ArgMin or Hardmax that the parser cannot turn into a TopK, as it does with the others.

    That TopK needs a tensor of two axes or more, and works along one of the last four.
    """
    if node.op_type not in ("ArgMax", "ArgMin", "Hardmax"):
        return False
    rank = len(shape_of(node.inputs[0]))
    return rank < 2 or not top_k_takes_axis(_searched_axis(node), rank)


def _searched_axis(node: ir.Node) -> int:
    default = -1 if node.op_type == "Hardmax" else 0
    return node.attributes.get_int("axis", default) % len(shape_of(node.inputs[0]))


def has_oversized_window(node: ir.Node) -> bool:
    """Whether it pools over a two-dimensional window of more values than TensorRT takes."""
    window = node.attributes.get_ints("kernel_shape", ())
    return node.op_type.endswith("Pool") and len(window) == 2 and math.prod(window) >= POOLING_LIMIT


def _crop_and_pad(op: Builder, node: ir.Node) -> ir.Value | None:
    """Turns the negative widths of a Pad into a Slice."""
    data, pads, fill, axes = (*node.inputs, None, None)[:4]
    widths = constant_of(pads)
    padded_axes = np.arange(len(shape_of(data))) if axes is None else constant_of(axes)
    if widths is None or padded_axes is None or widths.min() >= 0:
        return None
    cut_before, cut_after = np.maximum(-widths, 0).reshape(2, -1)
    ends = np.array(shape_of(data))[padded_axes] - cut_after
    cropped = op("Slice", data, cut_before.tolist(), ends.tolist(), padded_axes.tolist())
    if widths.max() <= 0:
        return cropped
    return op.like(node, cropped, op.constant(np.maximum(widths, 0), np.int64), fill, axes)


def _float_exponent(op: Builder, node: ir.Node) -> ir.Value | None:
    """Gives a Pow's exponent the type of its base."""
    base, exponent = inputs_of(node)
    if base.dtype is None or base.dtype == exponent.dtype or not base.dtype.is_floating_point():
        return None
    constant = constant_of(exponent)
    if constant is None:
        return op("Pow", base, op.cast(exponent, base.dtype))
    return op("Pow", base, op.constant(constant, dtype_of(base)))


def _integer_relu(op: Builder, node: ir.Node) -> ir.Value | None:
    """Writes a Relu of integers as a Max."""
    (data,) = inputs_of(node)
    if dtype_of(data).kind != "i":
        return None
    return op("Max", data, op.constant(0, dtype_of(data)))


def _log_sum_exp(op: Builder, node: ir.Node) -> ir.Value | None:
    """m + log(sum(exp(x - m))), with m the largest value. The parser drops the axes, and lets exp overflow."""
    data, *axes = inputs_of(node)
    options = {"noop_with_empty_axes": node.attributes.get_int("noop_with_empty_axes", 0)}
    largest = op("ReduceMax", data, *axes, **options)
    total = op("ReduceSum", op("Exp", op("Sub", data, largest)), *axes, **options)
    return op("Reshape", op("Add", op("Log", total), largest), shape_of(node.outputs[0]))


def _on_three_axes(op: Builder, node: ir.Node) -> ir.Value | None:
    """Runs an ArgMax, ArgMin or Hardmax along the middle axis of a view with three axes."""
    if not has_unsupported_axis(node):
        return None
    (data,) = inputs_of(node)
    shape, axis = shape_of(data), _searched_axis(node)
    flattened = op("Reshape", data, [math.prod(shape[:axis]), shape[axis], -1])
    return op("Reshape", op.like(node, flattened, axis=1), shape_of(node.outputs[0]))


def _columns_then_rows(op: Builder, node: ir.Node) -> ir.Value | None:
    """Pools along one axis at a time where the window is too large, as one over a whole frame is."""
    if not has_oversized_window(node) or len(node.outputs) > 1:
        return None
    (pooled,) = inputs_of(node)
    for axis in (0, 1):
        along_one_axis = {}
        for name, neutral in (("kernel_shape", 1), ("strides", 1), ("dilations", 1), ("pads", 0)):
            values = node.attributes.get_ints(name)
            if values:
                along_one_axis[name] = [value if i % 2 == axis else neutral for i, value in enumerate(values)]
        pooled = op.like(node, pooled, **along_one_axis)
    return pooled


def _norm_of_magnitudes(op: Builder, node: ir.Node) -> ir.Value | None:
    """Puts an Abs before a GlobalLpPool with an odd p, since the parser leaves the absolute value out."""
    if node.attributes.get_int("p", 2) % 2 == 0:
        return None
    return op.like(node, op("Abs", node.inputs[0]))


def _skips_fourth_input(node: ir.Node) -> bool:
    return len(node.inputs) >= 5 and node.inputs[3] is None


def _with_axes(op: Builder, node: ir.Node) -> ir.Value | None:
    """States the axes of a Slice that has steps and no axes."""
    if not _skips_fourth_input(node):
        return None
    data, starts, ends, steps = inputs_of(node)
    axes = op.constant(np.arange(shape_of(starts)[0]), dtype_of(starts))
    return op("Slice", data, starts, ends, axes, steps)


def _with_bias(op: Builder, node: ir.Node) -> ir.Value | None:
    """Gives a bias of zeros to a DeformConv that has a mask and no bias."""
    if not _skips_fourth_input(node):
        return None
    data, weights, offsets, mask = inputs_of(node)
    bias = op.constant(np.zeros(shape_of(weights)[0]), dtype_of(data))
    return op.like(node, data, weights, offsets, bias, mask)


#: Each gives the node's new result, or None where the node can stay.
_REWRITES: dict[str, Callable[[Builder, ir.Node], ir.Value | None]] = {
    "ArgMax": _on_three_axes,
    "ArgMin": _on_three_axes,
    "AveragePool": _columns_then_rows,
    "DeformConv": _with_bias,
    "GlobalLpPool": _norm_of_magnitudes,
    "Hardmax": _on_three_axes,
    "MaxPool": _columns_then_rows,
    "Pad": _crop_and_pad,
    "Pow": _float_exponent,
    "ReduceLogSumExp": _log_sum_exp,
    "Relu": _integer_relu,
    "Slice": _with_axes,
}
