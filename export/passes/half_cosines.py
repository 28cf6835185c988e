"""q kT / (|q| |k|T) as a product of FP16 maps that is summed in FP32, so that no FP32 copy of q or k is stored.

TensorRT runs Cast(MatMul(Cast(a), Cast(b))) as one such kernel, but its result is in FP16 too. So the rows are first
scaled until it must fit. Short rows are normalised. Long rows are summed in parts, with a constant scale where
their values have a known limit, and else with q normalised.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from calibration.fp16.conversion import ALWAYS_FP32
from calibration.fp16.overflow import LARGEST_SAFE
from export.passes.value_limits import channel_limits
from onnx_graphs import (
    MOVES_DATA,
    Builder,
    constant_of,
    dtype_of,
    inputs_of,
    made_by,
    name_of,
    producer_of,
    shape_of,
    tidy,
)

#: How many values of a long row go into one part, ideally. A row of at most `_SHORT` values has no parts.
_PART, _SHORT = 1024, 4096
#: With q normalised, a part is at most this many times k's largest value. Any less, and q gets too small for FP16.
_GAIN = 8


class _Rows(NamedTuple):
    values: ir.Value
    norms: ir.Value


def half_cosines(model: ir.Model) -> ir.Model:
    """In place. Cosines of maps that are kept in FP32 are left as they are."""
    for node in list(model.graph):
        rows = _normalised_first(node) or _normalised_last(node)
        if rows and not any(_is_in_fp32(x.values) for x in rows):
            op = Builder(model.graph, name_of(node))
            parts = _count_parts(shape_of(rows[0].values)[-1])
            result = _in_parts(op, *rows, parts) if parts > 1 else _whole(op, *rows)
            for new in op.nodes:
                if new.op_type not in ("Conv", "Identity"):
                    new.metadata_props[ALWAYS_FP32] = "1"
            op.replace(node, result)
    return tidy(model)


def _whole(op: Builder, q: _Rows, k: _Rows) -> ir.Value:
    *batch, row, column = range(len(shape_of(k.values)))
    return _product(op, op("Div", *q), op("Transpose", op("Div", *k), perm=[*batch, column, row]))


def _in_parts(op: Builder, q: _Rows, k: _Rows, parts: int) -> ir.Value:
    """The parts are cut so that an engine's channels-last memory needs no copy."""
    *batch, rows, length = shape_of(q.values)

    def by_pixel(x: _Rows) -> ir.Value:
        return op("Transpose", op("Reshape", x.values, [-1, length]), perm=[1, 0])

    def cut(x: ir.Value, transposed: bool) -> ir.Value:
        if math.prod(batch) == 1:  # Runs of pixels, which ONNX Runtime moves far faster.
            shape, (part, pixel) = [parts, length // parts, -1], (0, 1)
        else:  # Every so-many-th pixel, so that the parts and the heads make one axis.
            shape, (part, pixel) = [length // parts, parts * math.prod(batch), -1], (1, 0)
        return op("Transpose", op("Reshape", x, shape), perm=[part, 2, pixel] if transposed else [part, pixel, 2])

    scales = [_constant_scale(x, math.sqrt(LARGEST_SAFE * parts / length)) for x in (q, k)]
    if scales[0] is not None and scales[1] is not None:
        q, k = _scaled(op, q, scales[0]), _scaled(op, k, scales[1])
        left, q_norms = by_pixel(q), q.norms
    else:
        q_norms = op.constant(_GAIN * math.sqrt(parts / length), dtype_of(q.values))
        left = op("Mul", by_pixel(q), op("Reshape", op("Div", q_norms, q.norms), [-1]))
    sums = _product(op, cut(left, transposed=True), cut(by_pixel(k), transposed=False))
    total = op("ReduceSum", op("Reshape", sums, [parts, *batch, rows, -1]), [0], keepdims=0)
    return op("Div", op("Div", total, q_norms), op("Reshape", k.norms, [*batch, 1, -1]))


def _constant_scale(rows: _Rows, largest: float) -> NDArray[np.float64] | None:
    """For each row, a power of two that keeps it within `largest`, if the rows are a convolution's channels."""
    layer = _source(rows.values, "Reshape")
    if layer is None or layer.op_type != "Conv" or shape_of(layer.inputs[1])[0] != math.prod(shape_of(rows.norms)):
        return None
    limits = channel_limits(layer)
    return np.exp2(np.floor(np.log2(largest / limits)).clip(max=8)) if limits.max() < 2**10 * largest else None


def _scaled(op: Builder, rows: _Rows, scale: NDArray[np.float64]) -> _Rows:
    """The scale goes into the convolution's weights. The norms' lower bound is scaled with them."""
    layer, clip, dtype = _source(rows.values, "Reshape"), producer_of(rows.norms), dtype_of(rows.values)
    assert layer is not None
    x, *constants = inputs_of(layer)
    weights = [op.constant((np.asarray(constant_of(value)).T * scale).T, dtype) for value in constants]
    values = op("Reshape", op.like(layer, x, *weights), shape_of(rows.values))
    reduce = producer_of(inputs_of(clip)[0])
    least = op("Mul", clip.inputs[1], op.constant(scale.reshape(shape_of(rows.norms)), dtype))
    return _Rows(values, op("Max", op.like(reduce, values, *reduce.inputs[1:]), least))


def _product(op: Builder, left: ir.Value, right: ir.Value) -> ir.Value:
    """Each Identity is a place where the values are rounded to FP16."""
    return op("Identity", op("MatMul", op("Identity", left), op("Identity", right)))


def _count_parts(length: int) -> int:
    sizes = [size for size in range(_PART // 4, _SHORT + 1) if length % size == 0 and length > _SHORT]
    return length // min(sizes, key=lambda size: abs(math.log(size / _PART)), default=length)


def _normalised_first(node: ir.Node) -> tuple[_Rows, _Rows] | None:
    """(q / |q|) (k / |k|)T, as F.normalize writes it."""
    if node.op_type != "MatMul" or ALWAYS_FP32 in node.metadata_props:
        return None
    q, k = made_by(node.inputs[0], "Div"), made_by(_transposed(node.inputs[1]), "Div")
    return _pair(*q.inputs, *k.inputs) if q and k else None


def _normalised_last(node: ir.Node) -> tuple[_Rows, _Rows] | None:
    """q kT / |q| / |k|T."""
    by_q = made_by(node.inputs[0], "Div") if node.op_type == "Div" else None
    product = made_by(by_q.inputs[0], "MatMul") if by_q else None
    if by_q is None or product is None:
        return None
    return _pair(product.inputs[0], by_q.inputs[1], _transposed(product.inputs[1]), _transposed(node.inputs[1]))


def _pair(*values: ir.Value | None) -> tuple[_Rows, _Rows] | None:
    q, k = _with_norms(*values[:2]), _with_norms(*values[2:])
    return (q, k) if q and k and shape_of(q.values)[:-2] == shape_of(k.values)[:-2] else None


def _with_norms(values: ir.Value | None, divisor: ir.Value | None) -> _Rows | None:
    """If the divisor is each row's L2 norm, kept above zero."""
    norms = expand.inputs[0] if (expand := made_by(divisor, "Expand")) else divisor
    clip = made_by(norms, "Clip", "Max")
    reduce = made_by(clip.inputs[0], "ReduceL2") if clip and len(inputs_of(clip)) == 2 and clip.inputs[1] else None
    if values is None or norms is None or reduce is None or reduce.inputs[0] is not values:
        return None
    shape = shape_of(values)
    return (
        _Rows(values, norms) if shape_of(norms) == (*shape[:-1], 1) and shape_of(divisor)[:-1] == shape[:-1] else None
    )


def _transposed(value: ir.Value | None) -> ir.Value | None:
    """x, if `value` is x with its last two axes exchanged."""
    node = made_by(value, "Transpose")
    if node is None:
        return None
    *batch, row, column = range(len(shape_of(value)))
    return node.inputs[0] if list(node.attributes.get_ints("perm", ())) == [*batch, column, row] else None


def _source(value: ir.Value, *passing: str) -> ir.Node | None:
    """The node that made a value, before any of these operators."""
    while node := made_by(value, *passing):
        value = inputs_of(node)[0]
    return value.producer()


def _is_in_fp32(value: ir.Value) -> bool:
    node = _source(value, *MOVES_DATA)
    return node is None or ALWAYS_FP32 in node.metadata_props
