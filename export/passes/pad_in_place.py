"""Pad(Conv1x1(x)) by reflection becomes Concat(Conv1x1(x), Conv1x1(each border of x)), so that no map is copied.

An engine lets convolutions write straight into their places in a Concat. Other such pads become one Gather: TensorRT's
own reflection takes up to three kernels.
"""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from onnx_graphs import Builder, constant_of, inputs_of, is_pointwise, made_by, name_of, shape_of, tidy

#: A map of fewer values is copied in less time than the borders' kernels take to start.
_LARGE = 1 << 22


def pad_in_place(model: ir.Model) -> ir.Model:
    """In place."""
    for node in list(model.graph):
        mode = node.attributes.get_string("mode", "constant") if node.op_type == "Pad" else None
        pads = constant_of(node.inputs[1]) if mode in ("reflect", "edge") and not any(node.inputs[3:]) else None
        if pads is None or len(pads) != 8 or pads.min() < 0 or pads[[0, 1, 4, 5]].any():
            continue
        op, x = Builder(model.graph, name_of(node)), inputs_of(node)[0]
        (top, left, bottom, right), shape = pads[[2, 3, 6, 7]].tolist(), shape_of(x)
        rows = np.pad(np.arange(shape[2]), (top, bottom), "reflect" if mode == "reflect" else "edge")
        columns = np.pad(np.arange(shape[3]), (left, right), "reflect" if mode == "reflect" else "edge")
        layer = made_by(x, "Conv")
        if layer and is_pointwise(layer) and shape_of(layer.inputs[0])[2:] == shape[2:] and math.prod(shape) >= _LARGE:
            places = rows[:, None] * shape[3] + columns
            middle = places[top : top + shape[2]]
            borders = [places[:top], middle[:, :left], middle[:, left + shape[3] :], places[top + shape[2] :]]
            above, before, after, below = _at_pixels(op, layer, borders)
            result = op("Concat", *above, op("Concat", *before, x, *after, axis=3), *below, axis=2)
        else:
            result = op("Gather", op("Gather", x, rows.tolist(), axis=2), columns.tolist(), axis=3)
        for new in op.nodes:
            new.metadata_props.update(node.metadata_props if new.op_type != "Conv" else {})
        op.replace(node, result)
    return tidy(model)


def _at_pixels(op: Builder, layer: ir.Node, strips: list[NDArray[np.int64]]) -> list[list[ir.Value]]:
    """The layer's result on each strip of pixels; nothing for an empty one."""
    x, *weights = inputs_of(layer)
    batch, channels = shape_of(x)[:2]
    places = op.constant(np.concatenate([strip.ravel() for strip in strips]), np.int32)
    pixels, start, results = op("Gather", op("Reshape", x, [batch, channels, -1]), places, axis=2), 0, []
    for strip in strips:
        own = op("Slice", pixels, [start], [start := start + strip.size], [2])
        results.append(
            [op.like(layer, op("Reshape", own, [batch, channels, *strip.shape]), *weights)] if strip.size else []
        )
    return results
