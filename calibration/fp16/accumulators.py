"""FP16 accumulators, emulated: y = r(... r(r(p1) + p2) ... + pn), where r rounds to FP16.

A tensor core adds the products of one tap (one position in the kernel) and a few channels exactly, and then rounds.
Each layer becomes a Loop over those steps, so the graph stays small however many there are.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from onnx_graphs import FLOAT, HALF, Builder, attributes_of, constant_of, inputs_of, made_by, shape_of

#: A longer sum in a matrix product is emulated in larger steps.
_MOST_STEPS = 512


@dataclass(frozen=True)
class Accumulator:
    #: How many input channels are added between two roundings.
    channels: int
    #: Whether the inner loop is over the taps, and the outer one over the channels; or the other way round.
    taps_inside: bool

    def __str__(self) -> str:
        return f"FP16 sums by {self.channels} channels, {'taps' if self.taps_inside else 'channels'} inside"


def accumulates_in_half(node: ir.Node) -> bool:
    """Whether a device may keep this node's running sum in FP16. A layer in INT8 sums integers, exactly."""
    if node.op_type not in _REWRITES or node.outputs[0].dtype != HALF:
        return False
    if any(made_by(value, "DequantizeLinear") for value in inputs_of(node)):
        return False
    if node.op_type == "MatMul":
        return min(len(shape_of(value)) for value in node.inputs) > 1
    if _has_computed_weights(node):
        return True
    is_plain = node.attributes.get_string("auto_pad", "NOTSET") in ("NOTSET", "VALID")
    return is_plain and len(shape_of(node.inputs[1])) == 4 and constant_of(node.inputs[1]) is not None


def _has_computed_weights(node: ir.Node) -> bool:
    """Whether it is a 1x1 convolution whose weights depend on the frame, as channel attention's do."""
    is_dense = node.op_type == "Conv" and node.attributes.get_int("group", 1) == 1
    return is_dense and constant_of(node.inputs[1]) is None and shape_of(node.inputs[1])[2:] == (1, 1)


def accumulate(node: ir.Node, accumulator: Accumulator) -> None:
    """Replaces a convolution or a matrix product by a sum in rounded steps. The graph must compute in FP32."""
    graph = node.graph
    assert isinstance(graph, ir.Graph)
    op = Builder(graph, f"{node.name}/accumulator")
    rewrite = _computed_convolution if _has_computed_weights(node) else _REWRITES[node.op_type]
    total = rewrite(op, node, accumulator)
    for bias in inputs_of(node)[2:]:
        total = op("Add", total, op("Reshape", bias, [-1, 1, 1]))
    op.replace(node, total)


def _sum_in_steps(op: Builder, steps: Sequence[NDArray[np.generic]], part: Callable[..., ir.Value]) -> ir.Value:
    """A Loop that rounds its total after each step. `part` makes a step's products from a row of each of `steps`."""
    step = ir.val(f"{op.name}/step", ir.DataType.INT64, ())
    go_on = ir.val(f"{op.name}/go_on", ir.DataType.BOOL, ())
    so_far = ir.val(f"{op.name}/so_far", HALF)
    body = ir.Graph([step, go_on, so_far], [], nodes=[], name=f"{op.name}/body")
    inner = Builder(body, f"{op.name}/body")
    rows = [inner("Gather", op.constant(table, table.dtype), step) for table in steps]
    total = inner.cast(inner("Add", part(inner, *rows), inner.cast(so_far, FLOAT)), HALF)
    body.outputs.extend([inner.cast(go_on, ir.DataType.BOOL), total])
    body.extend(inner.nodes)
    start = op.constant(len(steps[0]), np.int64), op.constant(True, np.bool_), op.constant(0, np.float16)
    return op.cast(op("Loop", *start, body=body), FLOAT)


def _steps_of(weights: NDArray[np.float32], width: int, accumulator: Accumulator) -> list[tuple[int, ...]]:
    """The first channel, row and column of each step, for weights as [outputs, inputs, rows, columns]."""
    steps = list(product(range(0, weights.shape[1], width), *map(range, weights.shape[2:])))
    return steps if accumulator.taps_inside else sorted(steps, key=lambda step: step[1:])


def _convolution(op: Builder, node: ir.Node, accumulator: Accumulator) -> ir.Value:
    source, weights = inputs_of(node)[0], np.asarray(constant_of(node.inputs[1]))
    attributes = node.attributes
    groups, inputs = attributes.get_int("group", 1), weights.shape[1]
    width = min(accumulator.channels, inputs) if groups == 1 else inputs
    top, left, bottom, right = attributes.get_ints("pads", (0,) * 4)
    padded = op("Pad", source, [0, 0, top, left, 0, -inputs % width, bottom, right])
    weights = np.pad(weights, ((0, 0), (0, -inputs % width), (0, 0), (0, 0)))

    steps = _steps_of(weights, width, accumulator)
    strides = (1, *attributes.get_ints("strides", (1, 1)))
    starts = np.array(steps) * (1, *attributes.get_ints("dilations", (1, 1)))
    extent = (np.array([groups * width, *shape_of(node.outputs[0])[2:]]) - 1) * strides + 1
    kernels = np.stack([weights[:, first : first + width, row, column, None, None] for first, row, column in steps])

    def part(inner: Builder, start: ir.Value, end: ir.Value, kernel: ir.Value) -> ir.Value:
        window = inner("Slice", padded, start, end, [1, 2, 3], strides)
        if weights.shape[:2] == (groups, 1):
            return inner("Mul", window, inner("Reshape", kernel, [-1, 1, 1]))
        return inner("Conv", window, kernel, group=groups)

    return _sum_in_steps(op, [starts, starts + extent, kernels], part)


def _computed_convolution(op: Builder, node: ir.Node, accumulator: Accumulator) -> ir.Value:
    starts = np.arange(0, shape_of(node.inputs[0])[1], accumulator.channels)[:, None]

    def part(inner: Builder, start: ir.Value, end: ir.Value) -> ir.Value:
        return inner.like(node, *(inner("Slice", value, start, end, [1]) for value in node.inputs[:2]))

    return _sum_in_steps(op, [starts, starts + accumulator.channels], part)


def _transposed_convolution(op: Builder, node: ir.Node, accumulator: Accumulator) -> ir.Value:
    """A block of taps as large as the stride goes in one step, since each of them adds to another pixel."""
    source, weights = inputs_of(node)[0], np.asarray(constant_of(node.inputs[1])).swapaxes(0, 1)
    inputs = weights.shape[1]
    down, across = node.attributes.get_ints("strides", (1, 1))
    width = min(accumulator.channels, inputs) if node.attributes.get_int("group", 1) == 1 else inputs
    padded = op("Pad", source, [0, 0, 0, 0, 0, -inputs % width, 0, 0])
    weights = np.pad(weights, ((0, 0), (0, -inputs % width), (0, 0), (0, 0)))
    steps = [step for step in _steps_of(weights, width, accumulator) if not (step[1] % down or step[2] % across)]
    kernels = np.zeros((len(steps), len(weights), width, *weights.shape[2:]), np.float32)
    for kernel, (first, row, column) in zip(kernels, steps, strict=True):
        taps = np.s_[..., row : row + down, column : column + across]
        kernel[taps] = weights[:, first : first + width][taps]
    starts, attributes = np.array(steps)[:, :1], attributes_of(node)

    def part(inner: Builder, start: ir.Value, end: ir.Value, kernel: ir.Value) -> ir.Value:
        return inner("ConvTranspose", inner("Slice", padded, start, end, [1]), kernel, **attributes)

    return _sum_in_steps(op, [starts, starts + width, kernels.swapaxes(1, 2).copy()], part)


def _matrix_product(op: Builder, node: ir.Node, accumulator: Accumulator) -> ir.Value:
    left, right = inputs_of(node)
    length = shape_of(left)[-1]
    width = max(accumulator.channels, math.ceil(length / _MOST_STEPS))
    starts = np.arange(0, length, width)[:, None]

    def part(inner: Builder, start: ir.Value, end: ir.Value) -> ir.Value:
        return inner("MatMul", inner("Slice", left, start, end, [-1]), inner("Slice", right, start, end, [-2]))

    return _sum_in_steps(op, [starts, starts + width], part)


_REWRITES = {"Conv": _convolution, "ConvTranspose": _transposed_convolution, "MatMul": _matrix_product}
