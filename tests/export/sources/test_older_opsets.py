import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import helper, numpy_helper

from export.sources.onnx_files import in_our_opset
from onnx_graphs import open_session
from runtime import ModelError

IMAGE = {"x": np.random.default_rng(0).random((1, 1, 9, 12), np.float32)}
TF = {"coordinate_transformation_mode": "tf_half_pixel_for_nn"}


def resizing(kind, opset, scales, **attributes):
    inputs = ["x", "roi", "scales"] if opset > 10 else ["x", "scales"]
    arrays = {"roi": np.zeros(0, np.float32), "scales": np.float32([1, 1, *scales])}
    x, y = helper.make_tensor_value_info("x", 1, IMAGE["x"].shape), helper.make_tensor_value_info("y", 1, [None] * 4)
    weights = [numpy_helper.from_array(arrays[name], name) for name in inputs[1:]]
    graph = helper.make_graph([helper.make_node(kind, inputs, ["y"], "up", **attributes)], "g", [x], [y], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=7)
    onnx.checker.check_model(model)
    return ir.from_proto(model)


def assert_same_in_our_opset(model):
    before = open_session(model).run(None, IMAGE)[0]
    after = open_session(in_our_opset(model)).run(None, IMAGE)[0]
    np.testing.assert_allclose(after, before, atol=1e-6)


@pytest.mark.parametrize("scales", [(2, 2), (1.5, 2.75), (0.5, 0.75)], ids=str)
@pytest.mark.parametrize(
    ("kind", "opset", "attributes"),
    [
        ("Resize", 11, {**TF, "nearest_mode": "floor"}),
        ("Resize", 12, TF),
        ("Resize", 10, {"mode": "nearest"}),
        ("Resize", 10, {"mode": "linear"}),
    ],
    ids=str,
)
def test_a_resize_reads_the_same_pixels_in_our_opset(kind, opset, attributes, scales):
    assert_same_in_our_opset(resizing(kind, opset, scales, **attributes))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_so_does_an_upsample(mode):
    assert_same_in_our_opset(resizing("Upsample", 9, (1.5, 2.75), mode=mode))


def test_one_that_our_opset_cannot_express_is_named():
    with pytest.raises(ModelError, match=r"^up is a Resize in tf_half_pixel_for_nn mode"):
        in_our_opset(resizing("Resize", 11, (2, 2), mode="linear", **TF))
