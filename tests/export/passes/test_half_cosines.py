import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from calibration.fp16.conversion import to_half
from calibration.plan import Plan
from export.forms.channel_attention import LateCosineScores
from export.forms.map_layers import PlanarNorm
from export.forms.tracing import trace
from export.passes.half_cosines import half_cosines
from export.passes.order import deployed_graph
from export.passes.value_limits import channel_limits
from networks.layers.common import ChannelNorm, CosineScores, conv, depthwise
from onnx_graphs import made_by
from runtime.frames import Size
from tests.helpers import Function, evaluate, relative_error, run_graph

SHORT, LONG, PRIME = Size(20, 12), Size(96, 64), Size(4099, 1)

pytestmark = pytest.mark.usefixtures("seeded_without_gradients")


def cosines(scores, is_normal, dtype=torch.float32, heads=2):
    """A network that gives the cosines of a q and a k. If `is_normal`, a norm comes before them."""
    first = nn.Sequential(conv(3, 8), *[PlanarNorm(ChannelNorm(8))] * is_normal)
    q, k = (nn.Sequential(conv(8, 8, bias=True), depthwise(8)) for _ in range(2))

    def function(x, first, q, k, scores):
        x = first(x.to(dtype))
        return scores(q(x).view(1, heads, 8 // heads, -1), k(x).view(1, heads, 8 // heads, -1), 1.0)

    return Function(function, first, q, k, scores).to(dtype)


@pytest.mark.parametrize(("scores", "heads"), [(CosineScores, 2), (LateCosineScores, 2), (LateCosineScores, 1)])
@pytest.mark.parametrize(
    ("size", "is_normal", "made"),
    [(SHORT, True, set()), (PRIME, True, set()), (LONG, False, {"ReduceSum"}), (LONG, True, {"ReduceSum", "Conv"})],
)
def test_each_form_is_exact(scores, heads, size, is_normal, made):
    network, x = cosines(scores(), is_normal, torch.float64, heads), torch.rand(1, 3, size.height, size.width)
    model = half_cosines(trace(network, size))
    new = {node.op_type for node in model.graph if node.name.count("/") > 1}
    assert "Identity" in new and new & {"ReduceSum", "Conv"} == made
    # The exporter stores a norm's epsilon in float32.
    assert relative_error(evaluate(model, x), network(x)) < 1e-7


@pytest.mark.parametrize(("size", "is_normal"), [(SHORT, False), (Size(640, 360), False), (Size(640, 360), True)])
@pytest.mark.parametrize("gain", [1e-2, 1, 3000])
def test_in_fp16_neither_large_nor_small_values_are_lost(size, is_normal, gain):
    network, x = cosines(LateCosineScores(), is_normal), torch.rand(1, 3, size.height, size.width)
    for path in network.layers[1:3]:
        path[1].weight.mul_(gain)
    network.layers[1][1].weight[0] = 0
    model = trace(network, size)
    with_fp32_maps = run_graph(to_half(model), x)
    np.testing.assert_allclose(run_graph(deployed_graph(model, Plan(layers={})), x), with_fp32_maps, atol=1e-3)
    assert np.isfinite(with_fp32_maps).all()


def test_cosines_of_a_map_that_the_plan_keeps_in_fp32_are_not_rounded():
    model = trace(cosines(LateCosineScores(), True), SHORT)
    half, kept = (deployed_graph(model, Plan(layers={}).with_fp32(names)) for names in ([], ["layers.1.1/Conv"]))
    assert [any(node.op_type == "Identity" for node in model.graph) for model in (half, kept)] == [True, False]


def test_rows_that_are_divided_by_something_else_are_left():
    def function(x):
        rows = x.flatten(2) + 1
        return F.normalize(rows, dim=1) @ F.normalize(rows, dim=1).transpose(1, 2)

    assert all(node.op_type != "Identity" for node in half_cosines(trace(Function(function), SHORT)).graph)


@pytest.mark.parametrize("norm", [ChannelNorm(8), PlanarNorm(ChannelNorm(8)), nn.Identity()])
def test_no_value_passes_its_limit(norm):
    network = nn.Sequential(conv(3, 8), norm, conv(8, 8, bias=True), depthwise(8, bias=True))
    for parameter in network.parameters():
        parameter.normal_()
    limits = channel_limits(made_by(trace(network, SHORT).graph.outputs[0], "Conv"))
    largest = network(1e3 * torch.randn(1, 3, 200, 200)).abs().amax((0, 2, 3)).numpy()
    if isinstance(norm, nn.Identity):
        assert np.isinf(limits).all()
    else:
        assert (largest < limits).all() and (limits < 100 * largest).all()
