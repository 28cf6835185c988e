"""Channel equalisation: W x = (W diag(s)) (x / s), so that one range suits all of x's channels."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from calibration.int8.statistics import Statistics
from calibration.layers import WeightLayer
from onnx_graphs import Builder, constant_of, inputs_of, shape_of

#: The shares of the channels' unevenness that may move from the input to the weights. Each is tried.
_STRENGTHS = (0.35, 0.5, 0.65, 0.8, 1.0)
#: No channel's peak is taken to be under this share of the largest, since new frames may raise it.
_QUIETEST = 1 / 16
#: A layer is equalised only if that cuts its error to this share, since it can cost a multiplication.
_WORTHWHILE = 0.8


def choose_divisors(layer: WeightLayer, statistics: Statistics) -> NDArray[np.float32] | None:
    """The s with the least rounding error in the layer's output, or None where that is not worth it."""
    weights = np.abs(layer.by_channel(layer.weights)).max(axis=3)
    energy = np.square(layer.by_channel(layer.weights)).sum(axis=(1, 3)).ravel()
    taps, power = layer.weights.size / weights.size, np.square(statistics.pixels).mean(axis=1)
    if not statistics.peak.any() or not weights.any():
        return None
    peaks = np.maximum(statistics.peak, _QUIETEST * statistics.peak.max())
    weight_peaks = np.maximum(weights.max(axis=1).ravel(), _QUIETEST * weights.max())

    def error(divisors: NDArray[np.float32]) -> float:
        grouped = divisors.reshape(len(weights), 1, -1)
        from_input = (peaks / divisors).max() ** 2 * (energy * divisors**2).sum()
        input_power = (power.reshape(grouped.shape) / grouped**2).sum(axis=2)
        return float(from_input + taps * ((weights * grouped).max(axis=2) ** 2 * input_power).sum())

    best = min((peaks**strength / weight_peaks ** (1 - strength) for strength in _STRENGTHS), key=error)
    if error(best) > _WORTHWHILE * error(np.ones_like(best)):
        return None
    return best * (peaks / best).max() / peaks.max()


def equalise(layer: WeightLayer, divisors: NDArray[np.float32], graph: ir.Graph) -> None:
    """Multiplies the layer's weights by s and divides its input by s, in place.

    The division goes into the weights of the convolution before it, if that feeds nothing else. Otherwise it is a Mul.
    """
    op, node = Builder(graph, f"{layer.node.name}/equalise"), layer.node
    node.replace_input_with(1, op.constant(layer.times_inputs(divisors)))
    source = _sole_source(layer)
    if source is not None:
        for index, value in enumerate(source.inputs[1:], start=1):
            array = constant_of(value)
            if array is not None:
                source.replace_input_with(index, op.constant((array.T / divisors).T))
        return
    shape = [1] * len(shape_of(layer.input))
    shape[layer.channel_axis] = -1
    scaled = op("Mul", layer.input, op.constant(1 / divisors.reshape(shape)))
    scaled.type, scaled.shape = layer.input.type, layer.input.shape
    graph.insert_before(node, op.nodes)
    node.replace_input_with(0, scaled)


def _sole_source(layer: WeightLayer) -> ir.Node | None:
    """The convolution that feeds this layer and no other, through nothing but ReLUs and padding by copies."""
    value: ir.Value | None = layer.input
    while layer.channel_axis == 1 and value and len(value.uses()) == 1:
        node = value.producer()
        if node is None:
            break
        if node.op_type == "Conv" and all(constant_of(weights) is not None for weights in inputs_of(node)[1:]):
            return node
        mirrors = node.op_type == "Pad" and node.attributes.get_string("mode") in ("reflect", "edge")
        if node.op_type != "Relu" and not mirrors:
            break
        value = node.inputs[0]
    return None
