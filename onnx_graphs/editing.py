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
    """Makes new nodes for a graph: `op = Builder(graph, name)`, then `op("Reshape", value, [1, -1])`.

    Each node is called "name/Operator_n". An input that is a list of integers becomes an int64 constant.
    """

    def __init__(self, graph: ir.Graph, name: str) -> None:
        self.graph, self.name = graph, name
        self._tape, self._numbers = ir.tape.Tape(), itertools.count()

    @property
    def nodes(self) -> Sequence[ir.Node]:
        """The nodes made so far. They are in no graph until the caller inserts them, or calls `replace`."""
        return self._tape.nodes

    def __call__(self, op_type: str, *inputs: ir.Value | Sequence[int] | None, **attributes: Any) -> ir.Value:
        return self.multiple(1, op_type, *inputs, **attributes)[0]

    def multiple(
        self, outputs: int, op_type: str, *inputs: ir.Value | Sequence[int] | None, **attributes: Any
    ) -> Sequence[ir.Value]:
        """Makes a node that has this many outputs."""
        values = [self._as_value(given) for given in inputs]
        name = self._fresh_name(op_type)
        results = self._tape.op_multi_out(op_type, values, attributes, num_outputs=outputs, name=name)
        name_outputs(producer_of(results[0]))
        return results

    def like(self, node: ir.Node, *inputs: ir.Value | None, **changes: Any) -> ir.Value:
        """Makes a copy of `node` on other inputs, with these attributes changed. It keeps the node's precision."""
        result = self(node.op_type, *inputs, **attributes_of(node) | changes)
        producer_of(result).metadata_props.update(node.metadata_props)
        return result

    def constant(self, value: ArrayLike, dtype: DTypeLike = np.float32) -> ir.Value:
        constant = self._tape.initializer(ir.tensor(np.asarray(value, dtype), name=self._fresh_name("constant")))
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

    def _as_value(self, given: ir.Value | Sequence[int] | None) -> ir.Value | None:
        if given is None or isinstance(given, ir.Value):
            return given
        return self.constant(given, np.int64)

    def _fresh_name(self, kind: str) -> str:
        return f"{self.name}/{kind}_{next(self._numbers)}"


def name_outputs(node: ir.Node) -> None:
    """Names a node's outputs after it, except those that are outputs of the graph."""
    for index, value in enumerate(node.outputs):
        if not value.is_graph_output():
            value.name = f"{node.name}:{index}"


def reroute(uses: Iterable[tuple[ir.Node, int]], value: ir.Value) -> None:
    """Makes each of these (node, input index) pairs read `value`."""
    for node, index in list(uses):
        node.replace_input_with(index, value)


def tidy(model: ir.Model) -> ir.Model:
    """Drops what nothing reads, and gives every value its type and shape."""
    common.RemoveUnusedNodesPass()(model)
    # Shape inference copies every weight, so it runs only when something is unknown.
    if not all(map(_has_shapes_and_types, model.graph.all_nodes())):
        common.ShapeInferencePass()(model)
    return model


def _has_shapes_and_types(node: ir.Node) -> bool:
    return has_static_shapes(node) and all(output.dtype for output in node.outputs)
