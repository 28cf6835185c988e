"""The few helpers that every ONNX pass needs."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx_ir.passes import common

from runtime.backends.onnx_backend import session_options

if TYPE_CHECKING:
    import onnxruntime

FLOAT, HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16

#: Operators whose output values are all among their input's, so no precision is gained or lost in them.
MOVES_DATA = frozenset(
    {"Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements", "Identity", "Pad", "Reshape"}
    | {"ScatterElements", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile", "TopK", "Transpose", "Unsqueeze"}
)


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

    def replace(self, node: ir.Node, *results: ir.Value) -> None:
        """Puts the new nodes in the place of `node`, with `results` as its outputs."""
        ir.convenience.replace_nodes_and_values(self.graph, node, [node], self.nodes, node.outputs, results)

    def _fresh(self, kind: str) -> str:
        return f"{self.name}/{kind}_{next(self._numbers)}"


def name_of(item: ir.Node | ir.Value) -> str:
    assert item.name is not None
    return item.name


def block_of(node: ir.Node) -> str:
    """The module that a node came from."""
    return name_of(node).partition("/")[0]


def name_outputs(node: ir.Node) -> None:
    for index, value in enumerate(node.outputs):
        if not value.is_graph_output():
            value.name = f"{node.name}:{index}"


def producer_of(value: ir.Value) -> ir.Node:
    node = value.producer()
    assert node is not None
    return node


def made_by(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    node = None if value is None else value.producer()
    return node if node is not None and node.op_type in op_types else None


def attributes_of(node: ir.Node) -> dict[str, Any]:
    return {name: attribute.value for name, attribute in node.attributes.items()}


def inputs_of(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None]


def shape_of(value: ir.Value | None) -> tuple[int, ...]:
    assert value is not None and value.shape is not None, f"{value} has no shape"
    return value.shape.numpy()


def dtype_of(value: ir.Value) -> np.dtype[Any]:
    assert value.dtype is not None
    return value.dtype.numpy()


def has_static_shapes(node: ir.Node) -> bool:
    return all(value.shape is not None and value.shape.is_static() for value in node.outputs if value.name)


def constant_of(value: ir.Value | None) -> NDArray[Any] | None:
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def is_pointwise(node: ir.Node) -> bool:
    """Whether it is a 1x1 convolution with constant weights, no groups and no padding."""
    if node.op_type != "Conv" or any(constant_of(value) is None for value in inputs_of(node)[1:]):
        return False
    is_plain = node.attributes.get_int("group", 1) == 1 and not any(node.attributes.get_ints("pads", ()))
    return is_plain and shape_of(node.inputs[1])[2:] == (1, 1)


def reroute(uses: Iterable[tuple[ir.Node, int]], value: ir.Value) -> None:
    for node, index in list(uses):
        node.replace_input_with(index, value)


def tidy(model: ir.Model) -> ir.Model:
    """Drops what nothing reads, and gives every value its type and shape."""
    common.RemoveUnusedNodesPass()(model)
    if not all(has_static_shapes(node) and all(x.dtype for x in node.outputs) for node in model.graph.all_nodes()):
        common.ShapeInferencePass()(model)  # It copies every weight, so it is not run for nothing.
    return model


def open_session(model: ir.Model) -> onnxruntime.InferenceSession:
    import onnxruntime

    options = session_options()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(ir.to_proto(model).SerializeToString(), options, ["CPUExecutionProvider"])


def as_image(frame: NDArray[np.uint8]) -> dict[str, NDArray[np.float32]]:
    """An RGB frame as the input of a network's float graph."""
    return {"image": np.divide(frame.transpose(2, 0, 1)[None], 255, dtype=np.float32, order="C")}
