"""Split(Depthwise(Conv(x))) becomes one Depthwise(Conv(x)) for each part, so that the wide map is never copied."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnx_graphs import Builder, constant_of, inputs_of, made_by, name_of, shape_of, tidy


def split_convolutions(model: ir.Model) -> ir.Model:
    """Splits in place. An INT8 layer is skipped (its weights are computed), so it stays as its plan has it."""
    for node in list(model.graph):
        if node.op_type != "Split" or node.attributes.get_int("axis", 0) != 1:
            continue
        wide = inputs_of(node)[0]
        chain = _convolutions_before(wide)
        # Each part reads the chain's whole input. That pays only if the input is no wider than the map not copied.
        if chain and shape_of(chain[0].inputs[0])[1] <= shape_of(wide)[1]:
            _split(node, chain, model.graph)
    return tidy(model)


def _convolutions_before(value: ir.Value) -> list[ir.Node]:
    """The dense convolution and the depthwise ones after it that give `value`, if nothing else reads their results."""
    node = made_by(value, "Conv")
    if node is None or len(value.uses()) > 1 or value.is_graph_output():
        return []
    source, *parameters = inputs_of(node)
    if any(constant_of(parameter) is None for parameter in parameters):
        return []
    groups = node.attributes.get_int("group", 1)
    if groups == 1:
        return [node]
    is_depthwise = shape_of(parameters[0])[:2] == (groups, 1)
    before = _convolutions_before(source) if is_depthwise else []
    return [*before, node] if before else []


def _split(split: ir.Node, chain: list[ir.Node], graph: ir.Graph) -> None:
    op = Builder(graph, name_of(split))
    results = []
    start = 0
    for part, output in enumerate(split.outputs):
        channels = shape_of(output)[1]
        features = inputs_of(chain[0])[0]
        for node in chain:
            op.name = f"{node.name}/part_{part}"
            arrays = [np.asarray(constant_of(parameter)) for parameter in inputs_of(node)[1:]]
            parameters = [op.constant(array[start : start + channels], array.dtype) for array in arrays]
            features = op.like(node, features, *parameters, group=1 if node is chain[0] else channels)
        results.append(features)
        start += channels
    op.replace(split, *results)
