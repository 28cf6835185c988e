import numpy as np
import pytest
import torch
from torch import nn

from calibration.plan import Plan
from export.forms.tracing import trace
from export.passes.half_instance_norms import half_instance_norms
from export.passes.order import deployed_graph
from networks.layers.common import conv
from runtime.frames import Size
from tests.helpers import Function, engine_of, evaluate, relative_error, run_graph

SIZE = Size(160, 96)


@pytest.fixture
def layers():
    torch.manual_seed(0)
    norm = nn.InstanceNorm2d(32, affine=True)
    for parameter in norm.parameters():
        nn.init.normal_(parameter)
    return nn.Sequential(conv(3, 32, bias=True), norm, conv(32, 3)).requires_grad_(False)


def test_it_is_exact(layers):
    network, x = Function(lambda x, layers: layers(x.double()), layers).double(), torch.rand(1, 3, 7, 9)
    model = half_instance_norms(trace(network, Size(9, 7)))
    assert all(node.op_type != "InstanceNormalization" for node in model.graph)
    assert relative_error(evaluate(model, x), network(x)) < 1e-7


@pytest.mark.parametrize(("gain", "offset"), [(20_000, 0), (0, 300)], ids=["large squares", "flat"])
def test_in_fp16_the_variance_is_neither_lost_nor_made_up(gain, offset, layers):
    layers[0].weight.mul_(gain)
    layers[0].bias.add_(offset)
    x = torch.rand(1, 3, SIZE.height, SIZE.width)
    result = run_graph(deployed_graph(trace(layers, SIZE), Plan(layers={})), x)
    np.testing.assert_allclose(result, layers.double()(x.double()), atol=0.02)


def test_the_engine_stores_no_fp32_copy_of_the_map(layers, tmp_path):
    fp16_map = 32 * SIZE.width * SIZE.height * 2
    # The work needs five passes over the map at most: the first layer's write, a read for the statistics, the norm's
    # read and write, and the last layer's read. The frames add less than one. Any further copy adds two or more.
    assert engine_of(layers, SIZE, tmp_path).traffic < 6 * fp16_map
