"""The placement rule: Q/DQ stands only where TensorRT fuses it into a convolution or a matrix product.

A pair that stands anywhere else is a kernel of its own, and makes the engine slower than FP16.
"""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from calibration.layers import OUTPUT_AXIS
from onnx_graphs import constant_of, inputs_of, made_by, name_of, shape_of

_Q, _DQ = "QuantizeLinear", "DequantizeLinear"


def _quantiser_of(value: ir.Value | None) -> ir.Node | None:
    dequantiser = made_by(value, _DQ)
    return None if dequantiser is None else made_by(dequantiser.inputs[0], _Q)


def int8_layers(model: ir.Model) -> list[ir.Node]:
    return [node for node in model.graph if node.op_type in OUTPUT_AXIS and made_by(node.inputs[0], _DQ)]


def placement_faults(model: ir.Model) -> list[str]:
    return [f"{name_of(node)}: {fault}" for node in model.graph for fault in _faults(node)]


def _faults(node: ir.Node) -> Iterator[str]:
    if node.op_type in (_Q, _DQ):
        uses = list(node.outputs[0].uses())
        wanted = {_DQ} if node.op_type == _Q else set(OUTPUT_AXIS)
        if len(uses) != 1 or uses[0].node.op_type not in wanted or uses[0].idx > 1:
            yield f"it must feed one {' or '.join(sorted(wanted))} and nothing else, and never a bias"
        scale, zero = (constant_of(value) for value in (*node.inputs, None)[1:3])
        if scale is None or not (scale > 0).all() or zero is None or zero.dtype != "int8" or zero.any():
            yield "it needs a constant, positive scale and an int8 zero point of 0"
    elif node.op_type in OUTPUT_AXIS and any(made_by(value, _DQ) for value in node.inputs):
        activations, weights = map(_quantiser_of, node.inputs[:2])
        if activations is None or weights is None or constant_of(weights.inputs[0]) is None:
            yield "its input and its constant weights must both be quantised"
            return
        if shape_of(activations.inputs[1]) not in ((), (1,)):
            yield "its input must have one scale"
        axis = OUTPUT_AXIS[node.op_type]
        channels = shape_of(weights.inputs[0])[axis]
        # The axis must be stated: TensorRT 10's default is not ONNX's.
        if channels > 1 and (weights.attributes.get_int("axis"), shape_of(weights.inputs[1])) != (axis, (channels,)):
            yield "its weights must have a scale for each output channel"


def boundaries(model: ir.Model) -> int:
    """How often a map is converted between INT8 and FP16.

    Each INT8 layer has two conversions, but the map stays in INT8 from one such layer through a ReLU to the next.
    """
    layers = int8_layers(model)
    joined = 0
    for layer in layers:
        quantiser = _quantiser_of(layer.inputs[0])
        assert quantiser is not None
        value = inputs_of(quantiser)[0]
        relu = made_by(value, "Relu")
        if relu and len(value.uses()) == 1:
            value = inputs_of(relu)[0]
        if value.producer() in layers and len(value.uses()) == 1:
            joined += 1
    return 2 * (len(layers) - joined)
