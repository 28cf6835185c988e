"""Gather(x, Cast(indices)) becomes Gather(x, indices), and the same for scatters: they take int32 and int64 alike."""

from __future__ import annotations

import onnx_ir as ir

from onnx_graphs import inputs_of, made_by, tidy

_INDEX_TYPES = (ir.DataType.INT32, ir.DataType.INT64)


def direct_indices(model: ir.Model) -> ir.Model:
    """In place."""
    for node in model.graph:
        while node.op_type in ("Gather", "GatherElements", "ScatterElements"):
            cast = made_by(node.inputs[1], "Cast")
            if cast is None or inputs_of(cast)[0].dtype not in _INDEX_TYPES:
                break
            node.replace_input_with(1, cast.inputs[0])
    return tidy(model)
