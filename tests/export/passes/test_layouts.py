"""The rewrites that suit one kind of device, in float64."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from export.forms.tracing import trace
from export.passes import pad_in_place
from export.passes.classic_rules import classic_faults
from export.passes.direct_indices import direct_indices
from export.passes.long_averages import long_averages
from export.passes.share_reductions import share_reductions
from export.passes.split_convolutions import split_convolutions
from runtime.frames import Size
from tests.helpers import Function, evaluate, relative_error


def rewritten(rewrite, function, *layers):
    """Checks that the rewrite keeps the function's result, and returns the operators of the rewritten graph."""
    torch.manual_seed(0)
    network, x = Function(lambda x, *own: function(x.double(), *own), *layers).double(), torch.rand(1, 3, 23, 31)
    model = rewrite(trace(network, Size(31, 23)))
    with torch.no_grad():
        assert relative_error(evaluate(model, x), network(x)) < 1e-12
    assert all("does not take DOUBLE" in fault for fault in classic_faults(model, for_board=True))
    return [node.op_type for node in model.graph]


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
@pytest.mark.parametrize(("padding", "strips"), [((2, 2, 2, 2), 4), ((0, 3, 1, 0), 2)])
@pytest.mark.parametrize("layer", [(1, 1), (3, 1), (1, 2)], ids=["1x1", "3x3", "strided"])
def test_a_pad_becomes_borders_or_a_gather(mode, padding, strips, layer, monkeypatch):
    monkeypatch.setattr(pad_in_place, "_LARGE", 0)
    left = rewritten(pad_in_place.pad_in_place, lambda x, f: F.pad(f(x), padding, mode), nn.Conv2d(3, 4, *layer))
    assert "Pad" not in left and left.count("Conv") == 1 + strips * (layer == (1, 1))


@pytest.mark.parametrize(
    ("window", "options", "stays"),
    [((1, 21), {}, False), ((7, 4), {}, False), (5, {"stride": 2}, True), (5, {"padding": 2}, True), (2, {}, True)],
)
def test_a_long_average_becomes_sums(window, options, stays):
    left = rewritten(long_averages, lambda x: F.avg_pool2d(x, window, **{"stride": 1, **options}))
    assert ("AveragePool" in left) == stays


@pytest.mark.parametrize(("batch", "axes"), [(1, [0, 1]), (3, [1])])
def test_only_a_batch_of_one_joins_a_reduction(batch, axes):
    def checked(model):
        (node,) = (node for node in share_reductions(model).graph if node.op_type == "ReduceMean")
        assert node.inputs[1].const_value.numpy().tolist() == axes
        return model

    rewritten(checked, lambda x: x.view(batch, -1, 31).mean(1, keepdim=True))


def test_indices_go_to_a_gather_as_they_are():
    def function(x):
        return x.gather(3, x.argsort(3).int()) + x.gather(2, (x * 22).int())

    # Two casts remain: of the input to float64, and of x * 22 to int32.
    assert rewritten(direct_indices, function).count("Cast") == 2


@pytest.mark.parametrize(("outputs", "convolutions"), [(2, 1), (4, 2)])
def test_a_convolution_that_narrows_is_not_split(outputs, convolutions):
    left = rewritten(split_convolutions, lambda x, f: torch.mul(*f(x).chunk(2, 1)), nn.Conv2d(3, outputs, 3))
    assert left.count("Conv") == convolutions
