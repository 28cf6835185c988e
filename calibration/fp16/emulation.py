"""FP16 graph to its emulation: y = Cast32(Cast16(op32(x))) for every FP16 node.

ONNX Runtime's CPU provider computes FP16 nodes in FP32 and does not round between them, which hides overflow.
"""

from __future__ import annotations

import onnx_ir as ir

from calibration.fp16.accumulators import Accumulator, accumulate, accumulates_in_half
from onnx_graphs import FLOAT, HALF, MOVES_DATA, Builder, reroute, tidy

#: Operators that a compiler fuses into the kernel before them, which then keeps its result in FP32 registers.
_POINTWISE = frozenset(
    {"Abs", "Add", "Cast", "Clip", "Div", "Erf", "Gelu", "LeakyRelu", "Mul", "Neg", "Relu", "Sigmoid", "Sub", "Tanh"}
)


def round_every_half(model: ir.Model, accumulator: Accumulator | None = None, fuses: bool = False) -> ir.Model:
    """A copy that computes in FP32, and rounds wherever the graph has an FP16 result.

    With an `accumulator` it also rounds within each layer's sum. If it `fuses`, it does not round a result that only
    pointwise operators read.
    """
    model = model.clone()
    graph = model.graph
    summed_in_steps = list(filter(accumulates_in_half, graph))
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
            is_fused = fuses and all(use.node.op_type in _POINTWISE for use in uses)
            if node.op_type not in MOVES_DATA and not is_fused:
                reroute(uses, rounding.cast(rounding.cast(value, HALF), FLOAT))
        graph.insert_after(node, rounding.nodes)
    if accumulator:
        for node in summed_in_steps:
            accumulate(node, accumulator)
    return tidy(model)
