import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from calibration.fp16.accumulators import Accumulator
from calibration.fp16.conversion import to_half
from calibration.fp16.emulation import round_every_half
from export.forms.tracing import trace
from onnx_graphs import open_session
from runtime.frames import Size
from tests.helpers import Function

LAYERS = {
    "dense": lambda: nn.Conv2d(20, 5, 3, padding=1),
    "strided and dilated": lambda: nn.Conv2d(20, 5, (3, 2), (2, 3), (2, 1), (2, 1)),
    "depthwise": lambda: nn.Conv2d(20, 20, 5, padding=2, groups=20),
    "grouped": lambda: nn.Conv2d(20, 8, 3, groups=4, bias=False),
    "transposed": lambda: nn.ConvTranspose2d(20, 5, 4, 2, 1),
    "transposed, with an odd kernel": lambda: nn.ConvTranspose2d(20, 5, 3, 2, 1, 1),
    "computed weights": lambda: Function(lambda x: F.conv2d(x, x[0, :, 0, :5].T[..., None, None] / 8)),
    "linear": lambda: nn.Linear(21, 5),
}


def half_graph(layer, size):
    return to_half(trace(Function(lambda x, layer: layer(x.repeat(1, 7, 1, 1)[:, :20]), layer), size))


def run(model, image, *device):
    return open_session(round_every_half(model, *device)).run(None, {"image": image})[0]


@pytest.mark.parametrize("name", LAYERS)
def test_every_kind_of_layer_gives_its_own_result_a_little_less_exactly(name):
    torch.manual_seed(0)
    model, image = half_graph(LAYERS[name](), Size(21, 9)), torch.rand(1, 3, 9, 21).numpy()
    plain = run(model, image)
    for accumulator in (Accumulator(8, True), Accumulator(16, False)):
        assert 0 < np.abs(run(model, image, accumulator) - plain).max() < 1 / 255  # Under one grey level.


@pytest.mark.parametrize("accumulator", [Accumulator(count, inside) for count in (8, 16) for inside in (True, False)])
def test_a_sum_is_rounded_after_each_step_in_the_stated_order(accumulator):
    torch.manual_seed(0)
    layer, image = nn.Conv2d(20, 64, 3, bias=False), torch.rand(1, 3, 3, 3).half().float()
    products = (layer.weight.detach().half().double() * image.repeat(1, 7, 1, 1)[:, :20]).flatten(2).numpy()
    starts, total = range(0, 20, accumulator.channels), np.zeros(64, np.float16)
    if accumulator.taps_inside:
        steps = [(channel, tap) for channel in starts for tap in range(9)]
    else:
        steps = [(channel, tap) for tap in range(9) for channel in starts]
    for channel, tap in steps:
        total = (total + products[:, channel : channel + accumulator.channels, tap].sum(1)).astype(np.float16)
    emulated = run(half_graph(layer, Size(3, 3)), image.numpy(), accumulator).ravel()
    # The graph adds a step in FP32 and this test in FP64, so a rare sum may round the other way.
    assert (emulated == total).mean() > 0.95


def test_a_fused_kernel_skips_the_roundings_inside_it():
    model, image = to_half(trace(Function(lambda x: (x + 1024) - 1024), Size(1, 1))), np.full((1, 3, 1, 1), 0.25, "f")
    assert [run(model, image, None, fuses).max() for fuses in (False, True)] == [0, 0.25]
