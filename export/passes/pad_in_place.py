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
    """Rewrites, in place, each Pad of height and width that reflects or repeats the edge."""
    for node in list(model.graph):
        widths = _border_widths(node)
        if widths is None:
            continue
        op = Builder(model.graph, name_of(node))
        result = _padded(op, node, *widths)
        for new in op.nodes:
            if new.op_type != "Conv":  # Those have the metadata of the layer that they copy.
                new.metadata_props.update(node.metadata_props)
        op.replace(node, result)
    return tidy(model)


def _border_widths(node: ir.Node) -> list[int] | None:
    """Top, left, bottom and right, if the node is such a Pad."""
    if node.op_type != "Pad" or node.attributes.get_string("mode") not in ("reflect", "edge"):
        return None
    names_axes = any(node.inputs[3:])
    pads = constant_of(node.inputs[1])
    if names_axes or pads is None or len(pads) != 8 or pads.min() < 0:
        return None
    pads_batch_or_channels = pads[[0, 1, 4, 5]].any()
    return None if pads_batch_or_channels else pads[[2, 3, 6, 7]].tolist()


def _padded(op: Builder, node: ir.Node, top: int, left: int, bottom: int, right: int) -> ir.Value:
    features = inputs_of(node)[0]
    shape = shape_of(features)
    height, width = shape[2:]
    # For each row and column of the result, the one of the input that it repeats.
    reflects = node.attributes.get_string("mode") == "reflect"
    rows = np.pad(np.arange(height), (top, bottom), "reflect" if reflects else "edge")
    columns = np.pad(np.arange(width), (left, right), "reflect" if reflects else "edge")

    layer = made_by(features, "Conv")
    is_per_pixel = layer is not None and is_pointwise(layer) and shape_of(layer.inputs[0])[2:] == (height, width)
    if layer is None or not is_per_pixel or math.prod(shape) < _LARGE:
        return op("Gather", op("Gather", features, rows.tolist(), axis=2), columns.tolist(), axis=3)

    places = rows[:, None] * width + columns
    middle = places[top : top + height]
    borders = [places[:top], middle[:, :left], middle[:, left + width :], places[top + height :]]
    above, before, after, below = _at_pixels(op, layer, borders)
    return op("Concat", *above, op("Concat", *before, features, *after, axis=3), *below, axis=2)


def _at_pixels(op: Builder, layer: ir.Node, strips: list[NDArray[np.int64]]) -> list[list[ir.Value]]:
    """Runs the layer on each strip of flat pixel indices. Gives a list for each: its result, or nothing if empty."""
    source, *weights = inputs_of(layer)
    batch, channels = shape_of(source)[:2]
    places = op.constant(np.concatenate([strip.ravel() for strip in strips]), np.int32)
    pixels = op("Gather", op("Reshape", source, [batch, channels, -1]), places, axis=2)
    results: list[list[ir.Value]] = []
    start = 0
    for strip in strips:
        own = op("Slice", pixels, [start], [start + strip.size], [2])
        start += strip.size
        if strip.size:
            results.append([op.like(layer, op("Reshape", own, [batch, channels, *strip.shape]), *weights)])
        else:
            results.append([])
    return results
