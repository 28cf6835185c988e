"""The cosines q kT / (|q| |k|T) as a product of FP16 maps summed in FP32, so that no FP32 copy of q or k is stored.

TensorRT runs Cast(MatMul(Cast(a), Cast(b))) as one kernel that sums in FP32, but stores its result in FP16. So the
rows are first scaled until the result cannot overflow:

- Short rows are normalised.
- Long rows are cut into parts, whose products are added up afterwards. Where q and k have known bounds, each gets a
  constant scale. Where they do not, q is normalised.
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

#: The ideal length of one part of a long row.
_PART = 1024
#: A row of at most this length is not cut into parts.
_SHORT = 4096
#: A normalised q is scaled so that a part's product is at most this many times k's largest value. With a smaller
#: gain, q would be too small for FP16.
_GAIN = 8


class _Rows(NamedTuple):
    values: ir.Value
    norms: ir.Value


def half_cosines(model: ir.Model) -> ir.Model:
    """In place. Cosines of maps that are kept in FP32 are left as they are."""
    for node in list(model.graph):
        found = _normalised_first(node) or _normalised_last(node)
        if found is None:
            continue
        q, k = found
        if _is_in_fp32(q.values) or _is_in_fp32(k.values):
            continue
        op = Builder(model.graph, name_of(node))
        parts = _count_parts(shape_of(q.values)[-1])
        result = _in_parts(op, q, k, parts) if parts > 1 else _whole(op, q, k)
        for new in op.nodes:
            if new.op_type not in ("Conv", "Identity"):
                new.metadata_props[ALWAYS_FP32] = "1"
        op.replace(node, result)
    return tidy(model)


def _whole(op: Builder, q: _Rows, k: _Rows) -> ir.Value:
    """The cosines of short rows."""
    unit_q = op("Div", q.values, q.norms)
    unit_k = op("Div", k.values, k.norms)
    return _product(op, unit_q, op("Transpose", unit_k, perm=_last_two_swapped(k.values)))


def _in_parts(op: Builder, q: _Rows, k: _Rows, parts: int) -> ir.Value:
    """The cosines of long rows. The parts are cut so that an engine's channels-last memory needs no copy."""
    *batch, rows, length = shape_of(q.values)

    def by_pixel(side: _Rows) -> ir.Value:
        return op("Transpose", op("Reshape", side.values, [-1, length]), perm=[1, 0])

    def cut(pixels: ir.Value, transposed: bool) -> ir.Value:
        if math.prod(batch) == 1:  # A part is a run of neighbouring pixels, which ONNX Runtime moves far faster.
            shape = [parts, length // parts, -1]
            part_axis, pixel_axis = 0, 1
        else:  # A part takes pixels at a stride of `parts`, so that the parts and the heads make one axis.
            shape = [length // parts, parts * math.prod(batch), -1]
            part_axis, pixel_axis = 1, 0
        axes = [part_axis, 2, pixel_axis] if transposed else [part_axis, pixel_axis, 2]
        return op("Transpose", op("Reshape", pixels, shape), perm=axes)

    largest = math.sqrt(LARGEST_SAFE * parts / length)
    q_scale, k_scale = _constant_scale(q, largest), _constant_scale(k, largest)
    if q_scale is not None and k_scale is not None:
        q, k = _scaled(op, q, q_scale), _scaled(op, k, k_scale)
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
    if limits.max() < 2**10 * largest:
        return np.exp2(np.floor(np.log2(largest / limits)).clip(max=8))
    return None


def _scaled(op: Builder, rows: _Rows, scale: NDArray[np.float64]) -> _Rows:
    """Scales the rows through the weights of their convolution, and the lower bound of their norms with them."""
    layer = _source(rows.values, "Reshape")
    assert layer is not None
    clip, dtype = producer_of(rows.norms), dtype_of(rows.values)
    source, *parameters = inputs_of(layer)
    scaled = [op.constant((np.asarray(constant_of(value)).T * scale).T, dtype) for value in parameters]
    values = op("Reshape", op.like(layer, source, *scaled), shape_of(rows.values))
    reduce = producer_of(inputs_of(clip)[0])
    least = op("Mul", clip.inputs[1], op.constant(scale.reshape(shape_of(rows.norms)), dtype))
    return _Rows(values, op("Max", op.like(reduce, values, *reduce.inputs[1:]), least))


def _product(op: Builder, left: ir.Value, right: ir.Value) -> ir.Value:
    """Each Identity is a place where the values are rounded to FP16."""
    return op("Identity", op("MatMul", op("Identity", left), op("Identity", right)))


def _count_parts(length: int) -> int:
    """Into how many equal parts a row is cut: 1 if it is short, or has no divisor of a useful size."""
    if length <= _SHORT:
        return 1
    divisors = [size for size in range(_PART // 4, _SHORT + 1) if length % size == 0]
    part_length = min(divisors, key=lambda size: abs(math.log(size / _PART)), default=length)
    return length // part_length


def _normalised_first(node: ir.Node) -> tuple[_Rows, _Rows] | None:
    """Matches (q / |q|) (k / |k|)T, as F.normalize writes it, and returns q and k."""
    if node.op_type != "MatMul" or ALWAYS_FP32 in node.metadata_props:
        return None
    q, k = made_by(node.inputs[0], "Div"), made_by(_transposed(node.inputs[1]), "Div")
    return _pair(*q.inputs, *k.inputs) if q and k else None


def _normalised_last(node: ir.Node) -> tuple[_Rows, _Rows] | None:
    """Matches q kT / |q| / |k|T, and returns q and k."""
    by_q = made_by(node.inputs[0], "Div") if node.op_type == "Div" else None
    product = made_by(by_q.inputs[0], "MatMul") if by_q else None
    if by_q is None or product is None:
        return None
    return _pair(product.inputs[0], by_q.inputs[1], _transposed(product.inputs[1]), _transposed(node.inputs[1]))


def _pair(*values: ir.Value | None) -> tuple[_Rows, _Rows] | None:
    """Takes q, its divisor, k and its divisor. Returns q and k if both are divided by their norms."""
    q, k = _with_norms(*values[:2]), _with_norms(*values[2:])
    return (q, k) if q and k and shape_of(q.values)[:-2] == shape_of(k.values)[:-2] else None


def _with_norms(values: ir.Value | None, divisor: ir.Value | None) -> _Rows | None:
    """The rows with their norms, if the divisor is each row's L2 norm with a lower bound."""
    expand = made_by(divisor, "Expand")
    norms = expand.inputs[0] if expand else divisor
    clip = made_by(norms, "Clip", "Max")
    if values is None or norms is None or clip is None:
        return None
    has_only_a_lower_bound = len(inputs_of(clip)) == 2 and clip.inputs[1] is not None
    reduce = made_by(clip.inputs[0], "ReduceL2")
    if not has_only_a_lower_bound or reduce is None or reduce.inputs[0] is not values:
        return None
    rows = shape_of(values)[:-1]
    if shape_of(norms) != (*rows, 1) or shape_of(divisor)[:-1] != rows:
        return None
    return _Rows(values, norms)


def _last_two_swapped(value: ir.Value | None) -> list[int]:
    """The permutation that exchanges the last two axes of this value."""
    *batch, row, column = range(len(shape_of(value)))
    return [*batch, column, row]


def _transposed(value: ir.Value | None) -> ir.Value | None:
    """Returns x if `value` is x with its last two axes exchanged."""
    node = made_by(value, "Transpose")
    if node is None or _last_two_swapped(value) != list(node.attributes.get_ints("perm", ())):
        return None
    return node.inputs[0]


def _source(value: ir.Value, *skipped: str) -> ir.Node | None:
    """The node that made a value, looking back through any of the `skipped` operators."""
    node = value.producer()
    while node is not None and node.op_type in skipped:
        node = inputs_of(node)[0].producer()
    return node


def _is_in_fp32(value: ir.Value) -> bool:
    node = _source(value, *MOVES_DATA)
    return node is None or ALWAYS_FP32 in node.metadata_props
