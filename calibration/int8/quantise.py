"""y = op(DQ(Q(x)), DQ(Q(W))) + b - (DQ(Q(W)) - W) mean(x), for each layer that a plan puts in INT8."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes import common

from calibration.fp16.conversion import FP16_SMALLEST_NORMAL
from calibration.int8.equalisation import equalise
from calibration.int8.placement import int8_layers
from calibration.layers import OUTPUT_AXIS, WeightLayer, weight_layers
from calibration.plan import Plan
from onnx_graphs import Builder, constant_of, inputs_of, name_of, tidy

#: Symmetric, per-channel weights, a pair for each reader, and nothing on biases or outputs: the form TensorRT fuses.
QUANTISER_OPTIONS = {
    "ActivationSymmetric": True,
    "WeightSymmetric": True,
    "AddQDQPairToWeight": True,
    "DedicatedQDQPair": True,
    "QuantizeBias": False,
    "OpTypesToExcludeOutputQuantization": list(OUTPUT_AXIS),
    "QDQOpTypePerChannelSupportToAxis": OUTPUT_AXIS,
    # Scales are stored in FP16, and must stay among its normal numbers.
    "MinimumRealRange": 256 * FP16_SMALLEST_NORMAL,
}


def quantise(model: ir.Model, plan: Plan) -> ir.Model:
    """The graph with the plan's INT8 layers quantised, and the rest still in FP32. `model` is left as it is."""
    names = plan.for_graph(model).named("int8")
    if not names:
        return model
    model = model.clone()
    layers = weight_layers(model)
    divisors = {name: np.array(plan.equalisation[name], np.float32) for name in names if name in plan.equalisation}
    for name in divisors:
        equalise(layers[name], divisors[name], model.graph)

    ranges = {}
    for name in names:
        _give_own_inputs(layers[name], model.graph)
        ranges[name_of(layers[name].input)] = plan.layers[name].range or 0.0
    model = _insert_pairs(tidy(model), names, ranges)
    for node in model.graph:
        if node.op_type == "Conv" and node.name in names and node.name in plan.input_means:
            _correct_bias(node, np.array(plan.input_means[node.name]) / divisors.get(node.name, 1), model.graph)
    common.IdentityEliminationPass()(model)
    return tidy(model)


def unquantised(model: ir.Model, plan: Plan) -> list[ir.Node]:
    """The layers that the plan has in INT8, and the graph does not."""
    left = set(plan.named("int8")) - set(map(name_of, int8_layers(model)))
    return [node for node in model.graph if node.name in left]


def _give_own_inputs(layer: WeightLayer, graph: ir.Graph) -> None:
    """Gives the layer tensors of its own, since the quantiser keeps ranges by tensor, and the plan by layer."""
    op = Builder(graph, f"{layer.node.name}/int8")
    layer.node.replace_input_with(1, op.constant(layer.weights))
    layer.node.replace_input_with(0, op("Identity", layer.input))
    graph.insert_before(layer.node, op.nodes)


def _insert_pairs(model: ir.Model, names: list[str], ranges: Mapping[str, float]) -> ir.Model:
    from onnxruntime.quantization import CalibrationMethod, QuantType
    from onnxruntime.quantization.calibrate import TensorsData
    from onnxruntime.quantization.qdq_quantizer import QDQQuantizer

    limits = {name: (np.float32(-reach), np.float32(reach)) for name, reach in ranges.items()}
    quantiser = QDQQuantizer(
        ir.to_proto(model),
        per_channel=True,
        reduce_range=False,
        weight_qType=QuantType.QInt8,
        activation_qType=QuantType.QInt8,
        tensors_range=TensorsData(CalibrationMethod.MinMax, limits),
        nodes_to_quantize=names,
        nodes_to_exclude=[],
        op_types_to_quantize=list(OUTPUT_AXIS),
        extra_options=QUANTISER_OPTIONS,
    )
    quantised = ir.from_proto(quantiser.quantize_model())
    quantised.graph.sort()
    return quantised


def _correct_bias(node: ir.Node, means: NDArray[np.float64], graph: ir.Graph) -> None:
    """Takes out of the bias the shift that rounded weights give each output channel, which shows as a colour cast."""
    _, dequantised, *bias = inputs_of(node)
    dequantiser = dequantised.producer()
    quantiser = dequantiser and inputs_of(dequantiser)[0].producer()
    assert quantiser is not None
    weights, scales = map(constant_of, quantiser.inputs[:2])
    assert weights is not None and scales is not None
    # The graph will store both in FP16.
    stored = weights.astype(np.float16).astype(np.float32)
    steps = scales.reshape(-1, 1, 1, 1).astype(np.float16).astype(np.float32)
    rounded = np.clip(np.rint(stored / steps), -128, 127) * steps
    errors = WeightLayer(node).by_channel(rounded - weights).sum(axis=3)
    shift = (errors * means.reshape(len(errors), 1, -1)).sum(axis=2).ravel()
    before = constant_of(bias[0]) if bias else np.zeros_like(shift)
    assert before is not None
    node.resize_inputs(3)
    node.replace_input_with(2, Builder(graph, f"{node.name}/corrected_bias").constant(before - shift))
