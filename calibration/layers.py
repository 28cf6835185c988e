"""The layers with weights, which are the only ones that can go to INT8, and the arithmetic in a graph."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from calibration.fp16.conversion import unsafe_in_half
from onnx_graphs import constant_of, name_of, shape_of

#: The axis of each operator's weights that runs over its output channels.
OUTPUT_AXIS = {"Conv": 0, "ConvTranspose": 1, "MatMul": 1}


@dataclass(frozen=True)
class WeightLayer:
    node: ir.Node

    @property
    def input(self) -> ir.Value:
        assert self.node.inputs[0] is not None
        return self.node.inputs[0]

    @property
    def weights(self) -> NDArray[np.float32]:
        weights = constant_of(self.node.inputs[1])
        assert weights is not None
        return weights

    @property
    def channel_axis(self) -> int:
        return len(shape_of(self.input)) - 1 if self.node.op_type == "MatMul" else 1

    @property
    def channels(self) -> int:
        return shape_of(self.input)[self.channel_axis]

    def by_channel(self, weights: NDArray[np.float32]) -> NDArray[np.float32]:
        """Weights as [groups, outputs of a group, inputs of a group, taps]."""
        weights = weights.swapaxes(0, OUTPUT_AXIS[self.node.op_type])
        groups = self.node.attributes.get_int("group", 1)
        return weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)

    def times_inputs(self, factors: NDArray[np.float32]) -> NDArray[np.float32]:
        """The weights, with each input channel's multiplied by its factor."""
        grouped, axis = self.by_channel(self.weights), OUTPUT_AXIS[self.node.op_type]
        scaled = grouped * factors.reshape(len(grouped), 1, -1, 1)
        return scaled.reshape(self.weights.swapaxes(0, axis).shape).swapaxes(0, axis)


def weight_layers(model: ir.Model) -> dict[str, WeightLayer]:
    """The layers that can go to INT8, by name. A product of two activations, as in attention, is not one."""
    unsafe = unsafe_in_half(model)
    return {name_of(node): WeightLayer(node) for node in model.graph if node.name not in unsafe and _has_weights(node)}


def _has_weights(node: ir.Node) -> bool:
    if node.op_type not in OUTPUT_AXIS or constant_of(node.inputs[0]) is not None:
        return False
    weights = constant_of(node.inputs[1])
    if weights is None or (node.op_type == "MatMul" and weights.ndim != 2):
        return False
    if node.op_type != "MatMul" and weights.ndim != 4:
        return False
    return node.op_type != "ConvTranspose" or node.attributes.get_int("group", 1) == 1


def multiply_accumulates(node: ir.Node) -> int:
    if node.op_type == "MatMul":
        return math.prod(shape_of(node.outputs[0])) * shape_of(node.inputs[0])[-1]
    if node.op_type == "Gemm":
        return math.prod(shape_of(node.inputs[0])) * shape_of(node.outputs[0])[1]
    if node.op_type in ("Conv", "ConvTranspose"):
        pixels = node.outputs[0] if node.op_type == "Conv" else node.inputs[0]
        return math.prod(shape_of(pixels)) * math.prod(shape_of(node.inputs[1])[1:])
    return 0


def share_of_arithmetic(model: ir.Model, names: Collection[str]) -> float:
    """Of all the graph's multiply-accumulates, attention's too, the share that is in these layers."""
    counts = {node.name: multiply_accumulates(node) for node in model.graph}
    return sum(counts.get(name, 0) for name in names) / max(sum(counts.values()), 1)
