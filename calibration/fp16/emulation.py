"""FP16 graph to its emulation: y = Cast32(Cast16(op32(x))) for every FP16 node.

ONNX Runtime's CPU provider computes FP16 nodes in FP32 and does not round between them, which hides overflow.
"""

from __future__ import annotations

import onnx_ir as ir

from calibration.graphs import FLOAT, HALF, MOVES_DATA, Builder, reroute, tidy


def round_every_half(model: ir.Model) -> ir.Model:
    """A copy that computes in FP32, and rounds wherever the graph has an FP16 result."""
    model = model.clone()
    graph = model.graph
    for value in graph.initializers.values():
        if value.dtype == HALF and value.const_value is not None:
            value.const_value = ir.tensor(value.const_value.numpy().astype("float32"), name=value.name)
            value.type = ir.TensorType(FLOAT)

    for node in list(graph):
        rounding = Builder(graph, f"{node.name}/rounding")
        for value in node.outputs:
            if value.dtype != HALF:
                continue
            value.type, uses = ir.TensorType(FLOAT), value.uses()
            if node.op_type == "Cast":
                node.attributes["to"] = ir.AttrInt64("to", int(FLOAT))
            if node.op_type not in MOVES_DATA:
                reroute(uses, rounding.cast(rounding.cast(value, HALF), FLOAT))
        graph.insert_after(node, rounding.nodes)
    return tidy(model)
