import numpy as np
import onnx_ir as ir
import pytest
import torch
import torch.nn.functional as F
from onnx.reference import ReferenceEvaluator

from calibration.fp16.conversion import to_half
from calibration.fp16.emulation import round_every_half
from calibration.plan import Plan
from export import build_bundle
from export.passes.classic_rules import classic_faults
from export.passes.order import deployed_graph
from onnx_graphs import FLOAT, HALF, Builder, open_session, tidy
from runtime import ModelError
from tests.helpers import Function

UINT8, INT32, INT64 = ir.DataType.UINT8, ir.DataType.INT32, ir.DataType.INT64
MAP = (1, 2, 6, 6)


def graph_of(shape, make, result_shape=None):
    x = ir.val("x", FLOAT, shape)
    graph = ir.Graph([x], [], nodes=[], opset_imports={"": 20}, name="g")
    op = Builder(graph, "block")
    graph.outputs.append(make(op, x))
    graph.extend(op.nodes)
    if result_shape:  # ONNX cannot infer it.
        graph.outputs[0].shape, graph.outputs[0].type = ir.Shape(result_shape), ir.TensorType(FLOAT)
    return tidy(ir.Model(graph, ir_version=10))


def breaks(model, fault, for_board=True):
    return any(fault in found and found.startswith("block/") for found in classic_faults(model, for_board))


def weights(op, *shape):
    return op.constant(np.random.default_rng(0).normal(0, 0.3, shape))


def computed(op, constant):
    return op("Neg", op("Neg", constant))


def recurrent(op, x, kind="GRU", gates=3, directions=1, **attributes):
    arrays = (weights(op, directions, 4 * gates, columns) for columns in (x.shape[2], 4))
    return op(kind, x, *arrays, hidden_size=4, **attributes)


def deformed(op, x, *more, **attributes):
    return op("DeformConv", x, weights(op, 2, 2, 1, 1), weights(op, *MAP), *more, **attributes)


BROKEN = {
    "K of at most 3840": ((2, 5000), lambda op, x: op.multiple(2, "TopK", x, [3841], axis=1)[0]),
    "last four": ((4, 1, 1, 1, 1), lambda op, x: op.multiple(2, "TopK", x, [2], axis=0)[0]),
    "cast to or from a float": ((4,), lambda op, x: op.cast(op("Less", x, x), UINT8)),
    "uint8 is only for": ((4,), lambda op, x: op.cast(op.cast(x, UINT8), FLOAT)),
    "Gather does not take INT8": ((4,), lambda op, x: op("Gather", op.cast(x, ir.DataType.INT8), [0])),
    "ReduceMin does not take BOOL": ((4,), lambda op, x: op("ReduceMin", op("Less", x, x))),
    "Det is not among": ((4, 4), lambda op, x: op("Det", x)),
    "cannot antialias": ((1, 1, 4, 4), lambda op, x: op("Resize", x, None, None, [1, 1, 2, 2], antialias=1)),
    "cannot be dilated": ((1, 1, 9, 9), lambda op, x: op("MaxPool", x, kernel_shape=[2, 2], dilations=[2, 2])),
    "needs a plugin": ((2,), lambda op, x: op("ScatterElements", x, [0, 1], x, reduction="add")),
    "2^31": ((2**16, 2**15), lambda op, x: op("Relu", x)),
    "not static": (("n",), lambda op, x: op("Relu", x)),
    "size must be odd": (MAP, lambda op, x: op("LRN", x, size=4)),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_each_rule_catches_its_fault(fault):
    assert breaks(graph_of(*BROKEN[fault]), fault, for_board=False)


#: No pass avoids these.
BROKEN_ON_A_BOARD = {
    "ReduceL2 takes only floats": (MAP, lambda op, x: op("ReduceL2", op.cast(x, INT32))),
    "axis must be constant": (MAP, lambda op, x: op("CumSum", x, computed(op, op.constant(1, np.int64)))),
    "only its first output": (MAP, lambda op, x: op.multiple(2, "LayerNormalization", x, weights(op, 6))[1]),
    "longer than its data": ((2,), lambda op, x: op("ScatterElements", x, [0, 1, 1], weights(op, 3))),
    "cubic GridSample": (MAP, lambda op, x: op("GridSample", x, weights(op, 1, 3, 3, 2), mode="cubic")),
    "training mode": (
        MAP,
        lambda op, x: op.multiple(3, "BatchNormalization", x, *[weights(op, 2)] * 4, training_mode=1)[0],
    ),
    "p must be 1 or 2": (MAP, lambda op, x: op("LpPool", x, kernel_shape=[2, 2], p=3)),
    "coupled gates": ((3, 1, 2), lambda op, x: recurrent(op, x, "LSTM", 4, input_forget=1)),
    "batch as its first axis": ((3, 1, 2), lambda op, x: recurrent(op, x, layout=1)),
    "the same activations": (
        (3, 1, 2),
        lambda op, x: recurrent(op, x, "RNN", 1, 2, direction="bidirectional", activations=["Tanh", "Relu"]),
    ),
    "along 4 axes": ((1, 1, 2, 2, 2, 2), lambda op, x: op("Conv", x, weights(op, 1, 1, 1, 1, 1, 1))),
    "the same on both sides": (MAP, lambda op, x: deformed(op, x, pads=[0, 0, 1, 1])),
    "negative pad before": (
        MAP,
        lambda op, x: op("ConvTranspose", x, weights(op, 2, 2, 1, 1), strides=[3, 3], output_shape=[18, 18]),
    ),
    "computed bias out": (
        MAP,
        lambda op, x: op(
            "ConvTranspose",
            x,
            weights(op, 2, 2, 2, 2),
            computed(op, weights(op, 2)),
            strides=[2, 2],
            output_padding=[1, 1],
        ),
    ),
    "no half_pixel_symmetric": (
        MAP,
        lambda op, x: op("Resize", x, None, None, [1, 2, 9, 9], coordinate_transformation_mode="half_pixel_symmetric"),
    ),
    "keep the aspect ratio": (
        MAP,
        lambda op, x: op("Resize", x, None, None, [9, 12], axes=[2, 3], keep_aspect_ratio_policy="not_larger"),
    ),
    "only on the last 2 axes": (MAP, lambda op, x: op("Resize", x, None, None, [1, 4, 6, 6], mode="cubic")),
    "only with constant scales": (
        MAP,
        lambda op, x: op("Resize", x, None, computed(op, op.constant([2, 2])), axes=[2, 3]),
        (1, 2, 12, 12),
    ),
    "no diagonal": (MAP, lambda op, x: op("Einsum", x, equation="...ii->...i"), (1, 2, 6)),
    "does not broadcast": (MAP, lambda op, x: op("Einsum", x, weights(op, 1), equation="abcd,d->abcd"), MAP),
}


@pytest.mark.parametrize("fault", BROKEN_ON_A_BOARD)
def test_each_rule_of_a_board_catches_its_fault_and_binds_no_desktop(fault):
    model = graph_of(*BROKEN_ON_A_BOARD[fault])
    assert breaks(model, fault) and classic_faults(model, for_board=False) == []


def whole(op, x):
    return op.cast(op("Mul", x, op.constant(9)), INT32)


AVOIDED = [
    ("must state kernel_shape", MAP, lambda op, x: op("Conv", x, computed(op, weights(op, 2, 2, 3, 1)))),
    (
        "must state kernel_shape",
        MAP,
        lambda op, x: op("Conv", x, weights(op, 2, 2, 3, 3), computed(op, weights(op, 2))),
    ),
    (
        "its reduction is none",
        (4,),
        lambda op, x: op("ScatterND", x, op.constant([[2]], np.int64), weights(op, 1), reduction="none"),
    ),
    ("its mode is linear", MAP, lambda op, x: op("GridSample", x, weights(op, 1, 3, 3, 2), mode="linear")),
    ("must state upper", MAP, lambda op, x: op("Trilu", x)),
    ("must state sampling_ratio", MAP, lambda op, x: op("RoiAlign", x, op.constant([[0, 0, 5, 5]]), [0])),
    (
        "pads or auto_pad",
        MAP,
        lambda op, x: op("MaxPool", x, kernel_shape=[1, 1], auto_pad="SAME_UPPER", pads=[0] * 4),
    ),
    ("no capital letters", (2, 3), lambda op, x: op("Einsum", x, weights(op, 3, 4), equation="bA,AC"), (4, 2)),
    ("cannot be negative", MAP, lambda op, x: op("Pad", x, [0, 0, -1, 0, 0, 0, -2, -1])),
    ("cannot be negative", MAP, lambda op, x: op("Pad", x, [2, -1, -3, 1], op.constant(0.5), [-1, 2])),
    ("the type of its base", MAP, lambda op, x: op("Pow", x, [3])),
    ("the type of its base", MAP, lambda op, x: op("Pow", x, op("Abs", op.cast(x, INT64)))),
    ("Relu takes only floats", MAP, lambda op, x: op.cast(op("Relu", whole(op, x)), FLOAT)),
    ("ignores its axes", MAP, lambda op, x: op("ReduceLogSumExp", op("Mul", x, op.constant(200)), [1], keepdims=0)),
    ("two axes or more", (7,), lambda op, x: op.cast(op("ArgMax", x, keepdims=0), FLOAT)),
    ("two axes or more", (1, 3, 2, 1, 2, 2), lambda op, x: op.cast(op("ArgMin", x, axis=1), FLOAT)),
    ("two axes or more", (7,), lambda op, x: op("Hardmax", x)),
    ("an odd p", MAP, lambda op, x: op("GlobalLpPool", x, p=1)),
    ("leave an input empty", MAP, lambda op, x: op("Slice", x, [0, 1], [1, -9], None, [1, -1])),
    ("leave an input empty", MAP, lambda op, x: deformed(op, x, None, weights(op, 1, 1, 6, 6))),
    ("fewer than 100,000", (1, 1, 360, 640), lambda op, x: op("AveragePool", x, kernel_shape=[360, 640])),
    (
        "fewer than 100,000",
        (1, 1, 400, 640),
        lambda op, x: op("MaxPool", x, kernel_shape=[300, 400], strides=[70, 90], pads=[9, 20, 31, 50]),
    ),
]
ONLY_IN_FP32 = {
    "Mean": (MAP, lambda op, x: op("Mean", x, op("Neg", op("Abs", x)))),
    "Celu": (MAP, lambda op, x: op("Celu", x)),
    "Gemm": ((2, 3), lambda op, x: op("Gemm", x, weights(op, 3, 2), alpha=0.5)),
    "IsInf": (MAP, lambda op, x: op("Where", op("IsInf", x, detect_negative=0), op("Neg", x), x)),
    "GRU": ((3, 1, 2), recurrent),
}


def results(model):
    """The result on a fixed input. ONNX's own evaluator runs the operators that older ONNX Runtimes lack."""
    feed = {"x": np.random.default_rng(1).normal(size=model.graph.inputs[0].shape).astype(np.float32)}
    is_odd = any(node.op_type in ("DeformConv", "Einsum") for node in model.graph)
    return (ReferenceEvaluator(ir.to_proto(model)) if is_odd else open_session(model)).run(None, feed)[0]


@pytest.mark.parametrize("case", AVOIDED, ids=lambda case: case[0])
def test_a_pass_avoids_the_fault_and_keeps_the_result(case):
    fault, *recipe = case
    model = graph_of(*recipe)
    assert breaks(model, fault)
    assert classic_faults(deployed_graph(model, None), for_board=True) == []
    assert classic_faults(deployed_graph(model, Plan(layers={})), for_board=True) == []
    np.testing.assert_allclose(results(deployed_graph(model, None)), results(model), rtol=1e-5, atol=1e-6)


def test_a_split_with_sizes_loses_their_number():
    model = graph_of((6,), lambda op, x: op.multiple(2, "Split", x, [2, 4])[1])
    model.graph[0].attributes["num_outputs"] = ir.AttrInt64("num_outputs", 2)
    assert breaks(model, "not both") and results(deployed_graph(model, None)).shape == (4,)


@pytest.mark.parametrize("kind", ONLY_IN_FP32)
def test_what_the_parser_gives_fp32_constants_stays_in_fp32(kind):
    model = graph_of(*ONLY_IN_FP32[kind])
    assert breaks(to_half(model), f"this {kind} takes only FP32")
    deployed = deployed_graph(model, Plan(layers={}))
    assert classic_faults(deployed, for_board=True) == []
    assert all(node.inputs[0].dtype != HALF for node in deployed.graph if node.op_type == kind)
    np.testing.assert_allclose(results(round_every_half(deployed)), results(model), atol=2e-3)


def warped(x, mode):
    grid = F.affine_grid(torch.tensor([[[0.9, 0, 0], [0, 0.9, 0]]]), list(x.shape), align_corners=False)
    return F.grid_sample(x, grid, mode, align_corners=False)


def test_ordinary_pytorch_builds_for_a_board(tmp_path):
    def ordinary(x):
        y = warped(x, "bilinear")
        y[:, :, :16] = 0.8 * x[:, :, :16]
        brightest = x.flatten()[x.flatten().argmax().clamp(0, 9215)[None]]
        smooth_maximum = torch.logsumexp(20 * x, 1, keepdim=True) / 20
        return F.pad(F.pad(y, [-1, -1, 0, 0]), [1, 1, 0, 0]) * 0.7 + 0.1 * (brightest + smooth_maximum**2)

    bundle = build_bundle(Function(ordinary), tmp_path / "bundle", size="64x48", target="orin", gate_frames=1)
    graphs = [ir.load(bundle.file(each.graphs[0].onnx)) for each in bundle.manifest.candidates.values()]
    assert len(graphs) == 2
    for graph in graphs:
        assert {"GridSample", "ScatterND"} < {node.op_type for node in graph.graph}
        assert classic_faults(tidy(graph), for_board=True) == []


def test_a_graph_that_breaks_a_rule_reaches_no_bundle_for_a_board(tmp_path):
    model, options = Function(lambda x: warped(x, "bicubic")), {"size": "64x48", "gate_frames": 1}
    with pytest.raises(
        ModelError, match="on JetPack 6, a cubic GridSample takes the nearest pixel: network/GridSample"
    ):
        build_bundle(model, tmp_path / "bundle", target="orin", **options)
    assert not any(tmp_path.iterdir())
    assert build_bundle(model, tmp_path / "bundle", target="rtx3090", **options).manifest.graphs[0].engines
