"""Split(Depthwise(Conv(x))) becomes one Depthwise(Conv(x)) for each part, so that the wide map is never copied."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnx_graphs import Builder, constant_of, inputs_of, name_of, shape_of, tidy


def split_convolutions(model: ir.Model) -> ir.Model:
    """In place. A layer in INT8 has no constant weights, and is left as its plan has it."""
    for node in list(model.graph):
        source = node.inputs[0] if node.op_type == "Split" else None
        chain = _convolutions_before(source) if source and node.attributes.get_int("axis", 0) == 1 else []
        # Each part reads the whole input, which must not cost more than the copy that it spares.
        if chain and shape_of(chain[0].inputs[0])[1] <= shape_of(source)[1]:
            _split(node, chain, model.graph)
    return tidy(model)


def _convolutions_before(value: ir.Value) -> list[ir.Node]:
    """A dense convolution and the depthwise ones after it, if nothing else reads them."""
    node = value.producer()
    if node is None or node.op_type != "Conv" or len(value.uses()) > 1 or value.is_graph_output():
        return []
    source, *constants = inputs_of(node)
    if any(constant_of(x) is None for x in constants):
        return []
    if (groups := node.attributes.get_int("group", 1)) == 1:
        return [node]
    before = _convolutions_before(source) if shape_of(constants[0])[:2] == (groups, 1) else []
    return before and [*before, node]


def _split(split: ir.Node, chain: list[ir.Node], graph: ir.Graph) -> None:
    ends = np.cumsum([shape_of(output)[1] for output in split.outputs]).tolist()
    op, results = Builder(graph, name_of(split)), []
    for part, (start, end) in enumerate(zip([0, *ends[:-1]], ends, strict=True)):
        x = inputs_of(chain[0])[0]
        for node in chain:
            op.name = f"{node.name}/part_{part}"
            arrays = [array[start:end] for value in node.inputs[1:] if (array := constant_of(value)) is not None]
            groups = 1 if node is chain[0] else end - start
            x = op.like(node, x, *(op.constant(array, array.dtype) for array in arrays), group=groups)
        results.append(x)
    op.replace(split, *results)
