"""Gather(x, Cast(indices)) becomes Gather(x, indices), and the same for scatters: they take int32 and int64 alike."""

from __future__ import annotations

import onnx_ir as ir

from onnx_graphs import inputs_of, made_by, tidy

_INDEX_TYPES = (ir.DataType.INT32, ir.DataType.INT64)


def direct_indices(model: ir.Model) -> ir.Model:
    """Removes, in place, the casts between integer types in front of gathers and scatters."""
    for node in model.graph:
        if node.op_type not in ("Gather", "GatherElements", "ScatterElements"):
            continue
        cast = made_by(node.inputs[1], "Cast")
        while cast is not None and inputs_of(cast)[0].dtype in _INDEX_TYPES:
            node.replace_input_with(1, cast.inputs[0])
            cast = made_by(cast.inputs[0], "Cast")
    return tidy(model)
