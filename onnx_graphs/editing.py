"""Adding nodes to a graph, and tidying it afterwards."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike, DTypeLike
from onnx_ir.passes import common

from onnx_graphs.reading import attributes_of, has_static_shapes, producer_of


class Builder:
    """An `ir.tape` that names its nodes after the block that they serve, and takes integers for constants."""

    def __init__(self, graph: ir.Graph, name: str) -> None:
        self.graph, self.name = graph, name
        self._tape, self._numbers = ir.tape.Tape(), itertools.count()

    @property
    def nodes(self) -> Sequence[ir.Node]:
        """They are in no graph until the caller inserts them."""
        return self._tape.nodes

    def __call__(self, op_type: str, *inputs: ir.Value | Sequence[int] | None, **attributes: Any) -> ir.Value:
        return self.multiple(1, op_type, *inputs, **attributes)[0]

    def multiple(
        self, outputs: int, op_type: str, *inputs: ir.Value | Sequence[int] | None, **attributes: Any
    ) -> Sequence[ir.Value]:
        values = [x if x is None or isinstance(x, ir.Value) else self.constant(x, np.int64) for x in inputs]
        results = self._tape.op_multi_out(op_type, values, attributes, num_outputs=outputs, name=self._fresh(op_type))
        name_outputs(producer_of(results[0]))
        return results

    def like(self, node: ir.Node, *inputs: ir.Value | None, **changes: Any) -> ir.Value:
        """The same operator on other inputs, in the same precision."""
        result = self(node.op_type, *inputs, **attributes_of(node) | changes)
        producer_of(result).metadata_props.update(node.metadata_props)
        return result

    def constant(self, value: ArrayLike, dtype: DTypeLike = np.float32) -> ir.Value:
        constant = self._tape.initializer(ir.tensor(np.asarray(value, dtype), name=self._fresh("constant")))
        self.graph.register_initializer(constant)
        return constant

    def cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        result = self("Cast", value, to=int(dtype))
        result.type, result.shape = ir.TensorType(dtype), value.shape
        return result

    def add_metadata(self, metadata: Mapping[str, str]) -> None:
        """Adds these entries to the metadata of every node made so far."""
        for node in self.nodes:
            node.metadata_props.update(metadata)

    def replace(self, node: ir.Node, *results: ir.Value) -> None:
        """Puts the new nodes in the place of `node`, with `results` as its outputs."""
        ir.convenience.replace_nodes_and_values(self.graph, node, [node], self.nodes, node.outputs, results)

    def _fresh(self, kind: str) -> str:
        return f"{self.name}/{kind}_{next(self._numbers)}"


def name_outputs(node: ir.Node) -> None:
    for index, value in enumerate(node.outputs):
        if not value.is_graph_output():
            value.name = f"{node.name}:{index}"


def reroute(uses: Iterable[tuple[ir.Node, int]], value: ir.Value) -> None:
    for node, index in list(uses):
        node.replace_input_with(index, value)


def tidy(model: ir.Model) -> ir.Model:
    """Drops what nothing reads, and gives every value its type and shape."""
    common.RemoveUnusedNodesPass()(model)
    if not all(has_static_shapes(node) and all(x.dtype for x in node.outputs) for node in model.graph.all_nodes()):
        common.ShapeInferencePass()(model)  # It copies every weight, so it is not run for nothing.
    return model
