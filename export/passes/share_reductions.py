"""Reduce(x, axes=[1]) becomes Reduce(x, axes=[0, 1]) for a batch of one.

ONNX Runtime shares a reduction between threads by the axes before it, so the first form gets only one thread.
"""

from __future__ import annotations

import onnx_ir as ir

from onnx_graphs import Builder, constant_of, name_of, shape_of, tidy


def share_reductions(model: ir.Model) -> ir.Model:
    """In place."""
    for node in model.graph:
        if node.op_type not in ("ReduceMean", "ReduceSum") or not node.attributes.get_int("keepdims", 1):
            continue
        axes = constant_of(node.inputs[-1])
        if axes is not None and axes.tolist() == [1] and shape_of(node.inputs[0])[0] == 1:
            op = Builder(model.graph, f"{name_of(node)}/shared")
            node.replace_input_with(1, op.constant([0, 1], "int64"))
    return tidy(model)
