import onnx_ir as ir
import pytest

from calibration.graphs import Builder, tidy
from export.passes.classic_rules import classic_faults

UINT8 = ir.DataType.UINT8

BROKEN = {
    "K of at most 3840": ((2, 5000), lambda op, x: op.multiple(2, "TopK", x, [3841], axis=1)[0]),
    "last four": ((4, 1, 1, 1, 1), lambda op, x: op.multiple(2, "TopK", x, [2], axis=0)[0]),
    "cast to or from a float": ((4,), lambda op, x: op.cast(op("Less", x, x), UINT8)),
    "uint8 is only for": ((4,), lambda op, x: op.cast(op.cast(x, UINT8), ir.DataType.FLOAT)),
    "Gather does not take INT8": ((4,), lambda op, x: op("Gather", op.cast(x, ir.DataType.INT8), [0])),
    "ReduceMin does not take BOOL": ((4,), lambda op, x: op("ReduceMin", op("Less", x, x))),
    "Det is not among": ((4, 4), lambda op, x: op("Det", x)),
    "cannot antialias": ((1, 1, 4, 4), lambda op, x: op("Resize", x, None, None, [1, 1, 2, 2], antialias=1)),
    "cannot be dilated": ((1, 1, 9, 9), lambda op, x: op("MaxPool", x, kernel_shape=[2, 2], dilations=[2, 2])),
    "needs a plugin": ((2,), lambda op, x: op("ScatterElements", x, [0, 1], x, reduction="add")),
    "2^31": ((2**16, 2**15), lambda op, x: op("Relu", x)),
    "not static": (("n",), lambda op, x: op("Relu", x)),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_each_rule_catches_its_fault(fault):
    shape, make = BROKEN[fault]
    graph = ir.Graph([x := ir.val("x", ir.DataType.FLOAT, shape)], [], nodes=[], opset_imports={"": 20}, name="g")
    graph.outputs.append(make(op := Builder(graph, "block"), x))
    graph.extend(op.nodes)
    assert any(
        fault in found and found.startswith("block/") for found in classic_faults(tidy(ir.Model(graph, ir_version=10)))
    )
