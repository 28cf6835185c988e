"""What classic TensorRT 10.3 to 11 refuses. TensorRT-RTX takes more, so a build there does not prove one here."""

from __future__ import annotations

import math
from collections.abc import Iterator

import onnx_ir as ir

from calibration.graphs import FLOAT, HALF, MOVES_DATA, constant_of, has_static_shapes, inputs_of, shape_of
from calibration.int8.placement import placement_faults
from export.passes.limits import LONGEST_SORT, OPSET, TENSOR_LIMIT
from export.passes.shorten_sorts import long_sorts

NOT_STATIC = "its shape is not static"

_FLOATS = frozenset({FLOAT, HALF})
_NUMBERS = _FLOATS | {ir.DataType.INT32, ir.DataType.INT64}
_BOOL, _INT8, _UINT8 = ir.DataType.BOOL, ir.DataType.INT8, ir.DataType.UINT8

_ON_FLOATS = """
    Acos Acosh Asin Asinh Atan Atanh AveragePool BatchNormalization Ceil Celu Clip Conv ConvTranspose Cos Cosh CumSum
    DeformConv Einsum Elu Erf Exp Floor Gelu Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample GRU
    GroupNormalization Hardmax HardSigmoid HardSwish InstanceNormalization IsInf LayerNormalization LeakyRelu Log
    LogSoftmax LpNormalization LpPool LRN LSTM MatMul MaxPool MeanVarianceNormalization Mish Pow PRelu QuantizeLinear
    Reciprocal Resize RNN RoiAlign Round Selu Sigmoid Sin Sinh Softmax Softplus Softsign Sqrt Tan Tanh ThresholdedRelu
"""
_ON_NUMBERS = """
    Abs Add ArgMax ArgMin ConstantOfShape DepthToSpace Div Equal Greater GreaterOrEqual IsNaN Less LessOrEqual Max Mean
    Min Mod Mul Neg OneHot Pad Range ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare Relu ScatterElements ScatterND Shrink Sign SpaceToDepth Sub Sum TopK
"""
#: The types that each operator takes as its first input, after the operator table of NVIDIA's ONNX parser.
_TAKES = {
    **dict.fromkeys(MOVES_DATA | {"EyeLike", "GatherND", "ReverseSequence", "Trilu"}, _NUMBERS | {_BOOL}),
    **dict.fromkeys(_ON_NUMBERS.split(), _NUMBERS),
    **dict.fromkeys(_ON_FLOATS.split(), _FLOATS),
    **dict.fromkeys(("And", "Not", "Or", "Where", "Xor"), frozenset({_BOOL})),
    "Cast": _NUMBERS | {_BOOL, _UINT8},
    "DequantizeLinear": frozenset({_INT8}),
}


def tensorrt_faults(model: ir.Model) -> list[str]:
    """All that TensorRT would refuse, or run badly."""
    return classic_faults(model) + placement_faults(model)


def classic_faults(model: ir.Model) -> list[str]:
    """A sentence for each rule that a node breaks."""
    faults = [f"{node.name}: TopK takes a K of at most {LONGEST_SORT}" for node in long_sorts(model)]
    if model.opset_imports[""] > OPSET:
        faults.append(f"opset {model.opset_imports['']} is newer than {OPSET}")
    return faults + [f"{node.name}: {fault}" for node in model.graph for fault in faults_of(node)]


def faults_of(node: ir.Node) -> Iterator[str]:
    if node.domain or node.op_type not in _TAKES:
        yield f"{node.op_type} is not among the operators known to build"
        return
    first, output = inputs_of(node)[0], node.outputs[0]
    if first.dtype is not None and first.dtype not in _TAKES[node.op_type]:
        yield f"{node.op_type} does not take {first.dtype}"
    if not has_static_shapes(node) or first.shape is None:
        yield NOT_STATIC
        return
    if math.prod(shape_of(output)) >= TENSOR_LIMIT:
        yield "a tensor holds fewer than 2^31 elements; use a smaller frame"
    if len(shape_of(output)) > 8:
        yield "a tensor has at most 8 axes"
    if _UINT8 in (first.dtype, output.dtype):
        at_edge = first.is_graph_input() if first.dtype == _UINT8 else output.is_graph_output() and not output.uses()
        if not at_edge or _FLOATS.isdisjoint((first.dtype, output.dtype)):
            yield "uint8 is only for the graph's inputs and outputs, cast to or from a float"
    if node.op_type == "TopK":
        rank = len(shape_of(first))
        if node.attributes.get_int("axis", -1) % rank < rank - 4:
            yield "TopK's axis must be among the last four"
        if not node.attributes.get_int("sorted", 1):
            yield "TopK must be sorted"
    if node.op_type == "Resize" and node.attributes.get_int("antialias"):
        yield "Resize cannot antialias"
    if node.op_type == "MaxPool" and any(value.uses() for value in node.outputs[1:]):
        yield "MaxPool gives no indices"
    if node.op_type.endswith("Pool") and set(node.attributes.get_ints("dilations", ())) - {1}:
        yield "pooling cannot be dilated"
    if node.op_type == "GridSample" and len(shape_of(first)) != 4:
        yield "GridSample takes only four axes"
    if node.op_type in ("ScatterElements", "ScatterND") and node.attributes.get_string("reduction", "none") != "none":
        yield "a scatter with a reduction needs a plugin"
    if node.op_type.startswith("Reduce") and any(constant_of(axes) is None for axes in inputs_of(node)[1:]):
        yield "a reduction's axes must be constant"
