"""Questions about a graph's nodes and values."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

FLOAT, HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16

#: Operators whose output values are all among their input's, so no precision is gained or lost in them.
MOVES_DATA = frozenset(
    {"Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements", "Identity", "Pad", "Reshape"}
    | {"ScatterElements", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile", "TopK", "Transpose", "Unsqueeze"}
)


def name_of(item: ir.Node | ir.Value) -> str:
    assert item.name is not None
    return item.name


def block_of(node: ir.Node) -> str:
    """The module that a node came from."""
    return name_of(node).partition("/")[0]


def producer_of(value: ir.Value) -> ir.Node:
    node = value.producer()
    assert node is not None
    return node


def made_by(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """The node that gives `value`, if it is one of these operators."""
    node = None if value is None else value.producer()
    return node if node is not None and node.op_type in op_types else None


def attributes_of(node: ir.Node) -> dict[str, Any]:
    return {name: attribute.value for name, attribute in node.attributes.items()}


def inputs_of(node: ir.Node) -> list[ir.Value]:
    """A node's inputs, without the optional ones that it leaves empty."""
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
    """The value as an array, if it is a constant."""
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def is_pointwise(node: ir.Node) -> bool:
    """Whether it is a 1x1 convolution with constant weights, no groups and no padding."""
    if node.op_type != "Conv" or any(constant_of(value) is None for value in inputs_of(node)[1:]):
        return False
    is_plain = node.attributes.get_int("group", 1) == 1 and not any(node.attributes.get_ints("pads", ()))
    return is_plain and shape_of(node.inputs[1])[2:] == (1, 1)
