import onnx_ir as ir
import pytest

from calibration.plan import Layer, Plan
from export.forms.tracing import trace
from export.passes import order
from onnx_graphs import HALF
from runtime.frames import Size
from tests.helpers import Function, halve_red

INT8 = Plan(layers={"layers.0/Conv": Layer(precision="int8", range=1.0), "network/*": Layer(precision="fp32")})


def graph():
    layer = halve_red().layers[0]

    def sort_and_top(x, layer):
        return layer(2 * x).flatten(2).sort().values.exp() + x.flatten().repeat(3).topk(2).values.sum()

    return trace(Function(sort_and_top, layer), Size(80, 60))


def forget_a_shape(model):
    model.graph[0].outputs[0].shape = None
    return model


def mix_types(model):
    model.graph.inputs[0].dtype = HALF
    return model


@pytest.mark.parametrize(
    ("name", "broken", "promise"),
    [
        ("shorten_sorts", None, "no TopK keeps more than 3840"),
        ("keep_picture_in_fp32", None, "the picture is rounded only"),
        ("quantise", None, "INT8 layers are quantised"),
        ("mark_fp32", None, "FP32 nodes stay"),
        ("group_top_k", None, "sorts in series"),
        ("half_cosines", forget_a_shape, "every shape"),
        ("fold_affine", forget_a_shape, "every shape"),
        ("split_convolutions", forget_a_shape, "every shape"),
        ("to_half", mix_types, "one precision"),
    ],
)
def test_a_pass_that_breaks_its_promise_is_caught(name, broken, promise, monkeypatch):
    plan = INT8.with_fp32(["layers.0/Conv"]) if name == "mark_fp32" else INT8
    order.deployed_graph(order.before_the_plan(graph()), plan)
    monkeypatch.setattr(order, name, broken or (lambda model, **_: model))
    with pytest.raises(ir.passes.PostconditionError, match=promise):
        order.deployed_graph(order.before_the_plan(graph()), plan)
