import torch
from torch import nn

from export.forms import tracing
from tests.helpers import SMALL, Function, run_graph

IMAGE = torch.ones(1, 3, SMALL.height, SMALL.width)


def test_a_trace_is_shared_only_while_weights_settings_and_code_are_the_same(monkeypatch):
    export, exported = tracing.export_module, []

    def counted_export(module, size):
        exported.append(module)
        return export(module, size)

    monkeypatch.setattr(tracing, "export_module", counted_export)
    activation = nn.LeakyReLU(0.5)
    network = Function(lambda x, scale, activation: activation(-scale(x)), nn.Conv2d(3, 3, 1, groups=3), activation)
    nn.init.ones_(network.layers[0].weight)
    nn.init.zeros_(network.layers[0].bias)

    def traced():
        return run_graph(tracing.trace(network, SMALL), IMAGE).mean(), len(exported)

    assert traced() == traced() == (-0.5, 1)
    activation.negative_slope = 0.25
    assert traced() == (-0.25, 2)
    nn.init.constant_(network.layers[0].weight, 8)
    assert traced() == (-2, 3)
    monkeypatch.setattr(nn.LeakyReLU, "forward", lambda self, x: -x)
    assert traced() == (8, 4)
