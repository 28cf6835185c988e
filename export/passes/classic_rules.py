"""What classic TensorRT 10.3 to 11 refuses. TensorRT-RTX takes more, so a build there does not prove one here.

A board builds its engine later, so its graphs must also obey the rules of the oldest parser, JetPack 6's. Those come
from the source of onnx-tensorrt 10.2, and its release notes since. Some rules forbid nodes that it accepts but computes
wrongly.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from calibration.int8.placement import placement_faults
from export.passes.explicit_attributes import MUST_BE_LEFT_OUT, MUST_BE_STATED, lacks_kernel_shape
from export.passes.limits import LONGEST_SORT, OPSET, POOLING_LIMIT, TENSOR_LIMIT, top_k_takes_axis
from export.passes.plain_operators import has_oversized_window, has_unsupported_axis
from export.passes.shorten_sorts import axis_of, long_sorts
from onnx_graphs import FLOAT, HALF, MOVES_DATA, constant_of, has_static_shapes, inputs_of, made_by, shape_of

NOT_STATIC = "its shape is not static"

_FLOATS = frozenset({FLOAT, HALF})
_NUMBERS = _FLOATS | {ir.DataType.INT32, ir.DataType.INT64}
_BOOL, _INT8, _UINT8 = ir.DataType.BOOL, ir.DataType.INT8, ir.DataType.UINT8

_ON_FLOATS = """
    Acos Acosh Asin Asinh Atan Atanh AveragePool BatchNormalization Ceil Celu Conv ConvTranspose Cos Cosh CumSum
    DeformConv Einsum Elu Erf Exp Floor Gelu Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample GRU
    GroupNormalization Hardmax HardSigmoid HardSwish InstanceNormalization IsInf LayerNormalization LeakyRelu Log
    LogSoftmax LpNormalization LpPool LRN LSTM MatMul MaxPool MeanVarianceNormalization Mish Pow PRelu QuantizeLinear
    Reciprocal Resize RNN RoiAlign Round Selu Sigmoid Sin Sinh Softmax Softplus Softsign Sqrt Tan Tanh ThresholdedRelu
"""
_ON_NUMBERS = """
    Abs Add ArgMax ArgMin Clip ConstantOfShape DepthToSpace Div Equal Greater GreaterOrEqual IsNaN Less LessOrEqual Max
    Mean Min Mod Mul Neg OneHot Pad Range ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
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
#: JetPack 6's parser builds these from layers that take only floats.
_FLOATS_ON_A_BOARD = frozenset({"IsNaN", "Mean", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "Relu"})
#: For each operator, the index and name of the input that JetPack 6's parser needs as a constant.
_CONSTANT_INPUT = {
    "CumSum": (1, "axis"),
    "OneHot": (1, "depth"),
    "Pad": (3, "axes"),
    "Slice": (3, "axes"),
    "Squeeze": (1, "axes"),
    "Unsqueeze": (1, "axes"),
}
_RECURRENT = {"GRU": 2, "LSTM": 3, "RNN": 1}  # With the number of activations in each direction.
_MAY_SKIP_AN_INPUT = frozenset({"Clip", "Pad", "Resize", *_RECURRENT})
_RESIZE_COORDINATES = ("align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel")


def tensorrt_faults(model: ir.Model, for_board: bool = False) -> list[str]:
    """All that TensorRT would refuse, or run badly."""
    return classic_faults(model, for_board) + placement_faults(model)


def classic_faults(model: ir.Model, for_board: bool) -> list[str]:
    """A sentence for each rule that a node breaks."""
    faults = [f"{node.name}: TopK takes a K of at most {LONGEST_SORT}" for node in long_sorts(model)]
    if model.opset_imports[""] > OPSET:
        faults.append(f"opset {model.opset_imports['']} is newer than {OPSET}")
    return faults + [f"{node.name}: {fault}" for node in model.graph for fault in faults_of(node, for_board)]


def faults_of(node: ir.Node, for_board: bool) -> Iterator[str]:
    """The rules that one node breaks. `for_board` adds those of JetPack 6."""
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
        is_cast_in = first.dtype == _UINT8
        is_final_output = output.is_graph_output() and not output.uses()
        at_edge = first.is_graph_input() if is_cast_in else is_final_output
        if not at_edge or _FLOATS.isdisjoint((first.dtype, output.dtype)):
            yield "uint8 is only for the graph's inputs and outputs, cast to or from a float"
    if node.op_type == "TopK":
        if not top_k_takes_axis(axis_of(node), len(shape_of(first))):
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
    if has_oversized_window(node):
        yield f"a pooling window holds fewer than {POOLING_LIMIT:,} values"
    if node.op_type == "LRN" and node.attributes.get_int("size") not in range(1, 16, 2):
        yield "LRN's size must be odd, and at most 15"
    if for_board:
        for rules in (_input_faults, _attribute_faults, _window_faults, _resize_faults, _einsum_faults):
            yield from (f"on JetPack 6, {fault}" for fault in rules(node))


def needs_fp32_on_a_board(node: ir.Node) -> bool:
    """Whether JetPack 6's parser gives this node constants in FP32, whatever the type of its input."""
    given = node.attributes
    if node.op_type == "Gemm":
        return given.get_float("alpha", 1) != 1 or (given.get_float("beta", 1) != 1 and len(inputs_of(node)) == 3)
    if node.op_type == "IsInf":
        return not (given.get_int("detect_negative", 1) and given.get_int("detect_positive", 1))
    if node.op_type in _RECURRENT:
        # The initial states follow the first five inputs: the hidden state, and in an LSTM the cell's too.
        needed = 2 if node.op_type == "LSTM" else 1
        stated = [state for state in node.inputs[5 : 5 + needed] if state is not None]
        return len(stated) < needed
    return node.op_type in ("Celu", "Mean", "MeanVarianceNormalization")


def _is_computed(node: ir.Node, index: int) -> bool:
    """Whether the node has this input, and it is no constant."""
    value = node.inputs[index] if index < len(node.inputs) else None
    return value is not None and constant_of(value) is None


def _input_faults(node: ir.Node) -> Iterator[str]:
    kind, first = node.op_type, inputs_of(node)[0]
    if first.dtype == HALF and needs_fp32_on_a_board(node):
        yield f"this {kind} takes only FP32"
    if kind in _FLOATS_ON_A_BOARD and first.dtype not in _FLOATS:
        yield f"{kind} takes only floats"
    if kind == "Pow" and inputs_of(node)[1].dtype != first.dtype:
        yield "Pow's exponent must have the type of its base"
    if kind not in _MAY_SKIP_AN_INPUT and any(value is None for value in node.inputs):
        yield f"{kind} cannot leave an input empty"
    if kind in _CONSTANT_INPUT:
        index, name = _CONSTANT_INPUT[kind]
        if _is_computed(node, index):
            yield f"{kind}'s {name} must be constant"
    has_more_outputs = any(output.name for output in node.outputs[1:])
    if kind in ("BatchNormalization", "LayerNormalization", "MaxPool") and has_more_outputs:
        yield f"{kind} gives only its first output"
    if kind == "Pad":
        pads = constant_of(node.inputs[1])
        if pads is not None and pads.min() < 0:
            yield "a pad cannot be negative"
    if kind == "ScatterElements" and any(np.greater(shape_of(node.inputs[1]), shape_of(first))):
        yield "a scatter's indices cannot be longer than its data"
    if kind == "ReduceLogSumExp" and len(inputs_of(node)) > 1:
        yield "ReduceLogSumExp ignores its axes"
    if has_unsupported_axis(node):
        yield f"{kind} needs two axes or more, and its own among the last four"


def _attribute_faults(node: ir.Node) -> Iterator[str]:
    kind, given = node.op_type, node.attributes
    if kind in MUST_BE_STATED and MUST_BE_STATED[kind][0] not in given:
        yield f"{kind} must state {MUST_BE_STATED[kind][0]}"
    if kind in MUST_BE_LEFT_OUT:
        name, default = MUST_BE_LEFT_OUT[kind]
        if given.get_string(name) == default:
            yield f"{kind} cannot state that its {name} is {default}"
    if kind == "GridSample" and given.get_string("mode") == "cubic":
        yield "a cubic GridSample takes the nearest pixel"
    if kind == "Split" and "num_outputs" in given and len(inputs_of(node)) == 2:
        yield "Split takes its sizes or their number, not both"
    if kind == "BatchNormalization" and given.get_int("training_mode"):
        yield "BatchNormalization cannot be in training mode"
    if kind in ("LpNormalization", "LpPool") and given.get_int("p", 2) not in (1, 2):
        yield f"{kind}'s p must be 1 or 2"
    if kind == "GlobalLpPool" and given.get_int("p", 2) % 2 and not made_by(node.inputs[0], "Abs"):
        yield "GlobalLpPool with an odd p is wrong for negative values"
    if kind in _RECURRENT:
        if given.get_int("layout") or given.get_int("input_forget"):
            yield f"{kind} takes neither the batch as its first axis nor coupled gates"
        for name in ("activations", "activation_alpha", "activation_beta"):
            values = list(given[name].value) if name in given else []
            count = _RECURRENT[kind]
            if given.get_string("direction") == "bidirectional" and values[:count] != values[count:]:
                yield f"{kind}'s two directions must have the same {name}"


def _window_faults(node: ir.Node) -> Iterator[str]:
    """The rules for convolutions and pooling."""
    kind, given = node.op_type, node.attributes
    if kind not in ("AveragePool", "Conv", "ConvTranspose", "DeformConv", "LpPool", "MaxPool"):
        return
    sides = shape_of(node.inputs[0])[2:]
    pads = given.get_ints("pads", (0,) * 2 * len(sides))
    most_axes = 2 if kind == "DeformConv" else 3
    if len(sides) > most_axes or (kind == "LpPool" and len(sides) == 1):
        yield f"{kind} cannot slide along {len(sides)} axes"
    if lacks_kernel_shape(node):
        yield "a Conv with computed weights or bias must state kernel_shape"
    if "pads" in given and given.get_string("auto_pad", "").startswith("SAME"):
        yield f"{kind} takes pads or auto_pad, not both"
    if kind == "DeformConv" and pads[: len(sides)] != pads[len(sides) :]:
        yield "DeformConv's pads must be the same on both sides"
    if kind == "ConvTranspose":
        steps, dilations = (given.get_ints(name, (1,) * len(sides)) for name in ("strides", "dilations"))
        kernel = np.array(shape_of(node.inputs[1])[2:])
        reach = np.multiply(steps, np.subtract(sides, 1)) + (kernel - 1) * dilations + 1
        added = np.array(given.get_ints("output_padding", (0,) * len(sides)))
        if "output_shape" in given and any(reach + added + 1 < shape_of(node.outputs[0])[2:]):
            yield "ConvTranspose's output_shape cannot need a negative pad before the map"
        has_computed_bias = _is_computed(node, 2)
        if has_computed_bias and any(added > pads[len(sides) :]):
            yield "ConvTranspose leaves a computed bias out of its output_padding"


def _resize_faults(node: ir.Node) -> Iterator[str]:
    if node.op_type != "Resize":
        return
    given = node.attributes
    coordinates = given.get_string("coordinate_transformation_mode", "half_pixel")
    if coordinates not in _RESIZE_COORDINATES:
        yield f"Resize has no {coordinates} coordinates"
    if given.get_string("keep_aspect_ratio_policy", "stretch") != "stretch":
        yield "Resize cannot keep the aspect ratio"
    mode = given.get_string("mode", "nearest")
    last_axes = {"linear": 3, "cubic": 2}.get(mode)
    if last_axes and shape_of(node.inputs[0])[:-last_axes] != shape_of(node.outputs[0])[:-last_axes]:
        yield f"a {mode} Resize works only on the last {last_axes} axes"
    if "axes" in given and _is_computed(node, 2):
        yield "Resize takes axes only with constant scales"


def _einsum_faults(node: ir.Node) -> Iterator[str]:
    if node.op_type != "Einsum":
        return
    equation = node.attributes["equation"].as_string().replace(" ", "")
    if equation != equation.lower():
        yield "Einsum takes no capital letters"
    lengths: dict[str, set[int]] = defaultdict(set)
    for term, value in zip(equation.partition("->")[0].split(","), inputs_of(node), strict=True):
        first, _, last = term.partition("...")
        if len(set(first + last)) < len(first + last):
            yield "Einsum takes no diagonal"
        # The letters before an ellipsis name the first axes, and those after it the last.
        shape = shape_of(value)
        leading = zip(first, shape, strict=False)
        trailing = zip(reversed(last), reversed(shape), strict=False)
        for letter, length in (*leading, *trailing):
            lengths[letter].add(length)
    if any(len(found) > 1 for found in lengths.values()):
        yield "Einsum does not broadcast"
