import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from calibration.fp16.conversion import to_half
from export.forms.channel_attention import LateCosineScores
from export.forms.map_layers import PlanarNorm
from export.forms.table import deployable
from export.forms.tracing import network_graph, trace
from export.passes.shorten_sorts import shorten_sorts
from networks.layers.common import ChannelNorm
from networks.layers.histogram_attention import HistogramAttention
from onnx_graphs import FLOAT, HALF, inputs_of, open_session
from runtime import ParityError
from runtime.bundle.choices import EXACT, LEAN, THOROUGH
from runtime.frames import Size
from runtime.restorer import Restorer
from tests.helpers import Function, build_module, noise, run_graph


def in_half(network, image):
    return run_graph(to_half(shorten_sorts(trace(network, Size(*image.shape[:1:-1])))), image)


def test_the_emulation_overflows_where_a_gpu_would():
    model = to_half(trace(Function(lambda x: (x * (x + 0.01)).sqrt()), Size(1, 1)))
    image = np.full((1, 3, 1, 1), 300, np.float32)
    assert np.isinf(run_graph(model, image)).all()
    # The reason for the emulation: ONNX Runtime by itself does not.
    assert np.isfinite(open_session(model).run(None, {"image": image})[0]).all()


def norm_written_out(x):
    centred = x - x.mean(1, keepdim=True)
    return centred / ((centred * centred).mean(1, keepdim=True) + 1e-5).sqrt()


@pytest.mark.parametrize("norm", [ChannelNorm(4), PlanarNorm(ChannelNorm(4)), norm_written_out])
def test_a_channel_norm_of_large_values(norm):
    image = np.array([300, -300, 300.0]).reshape(1, 3, 1, 1)
    layers = [norm] if isinstance(norm, torch.nn.Module) else []
    network = Function(lambda x, *_: norm(torch.cat([x, x[:, 1:2]], dim=1)), *layers)
    assert in_half(network, image).ravel().tolist() == [1, -1, 1, -1]


def test_l2_normalising_a_whole_frame_and_a_row_of_zeros():
    image = np.zeros((1, 3, 720, 1280))
    image[0, 0] = 0.5
    rows = in_half(Function(lambda x: F.normalize(x.flatten(2), dim=-1)), image)[0]
    assert np.allclose(rows[0], 1 / 960, rtol=1e-3) and not rows[1:].any()
    cosines = Function(lambda x, scores: scores(x.flatten(2), x.flatten(2), 1.0), LateCosineScores())
    np.testing.assert_allclose(in_half(cosines, image)[0], np.diag([1, 0, 0]), atol=1e-3)


def test_a_temperature_of_twenty():
    block = deployable(Function(None, HistogramAttention(3, 1)), EXACT).layers[0]
    block.temperature.data.fill_(20)
    network = Function(lambda x, block: block.weights(x.flatten(2), x.flatten(2), bin_wise=True), block)
    image = torch.rand(1, 3, 8, 8, generator=torch.Generator().manual_seed(0)).half().float()
    np.testing.assert_allclose(in_half(network, image), network(image).detach(), atol=1e-3)


@pytest.mark.parametrize("lowering", [EXACT, LEAN, THOROUGH])
def test_no_index_passes_through_fp16_and_the_keys_do(lowering):
    network = deployable(Function(lambda x, block: block(x), HistogramAttention(3, 1)), lowering)
    nodes = list(to_half(shorten_sorts(trace(network, Size(131, 127)))).graph)
    casts = {(inputs_of(node)[0].dtype, node.outputs[0].dtype) for node in nodes if node.op_type == "Cast"}
    assert {pair for pair in casts if HALF in pair} == {(HALF, FLOAT), (FLOAT, HALF)}
    assert FLOAT not in {node.inputs[0].dtype for node in nodes if node.op_type == "TopK"}


def test_whole_maps_are_gathered_and_scattered_in_fp16():
    network = Function(lambda x, block, last: last(block(x)), HistogramAttention(3, 1), identity_layer())
    graph = to_half(network_graph(network, LEAN, Size(131, 127)).model).graph
    nodes = [node for node in graph if node.op_type.endswith("Elements")]
    whole = [node.outputs[0] for node in nodes if node.outputs[0].shape[-1] == 131 * 127]
    assert [value.dtype for value in whole] == [HALF] * 3


def identity_layer():
    layer = torch.nn.Conv2d(3, 3, 1, bias=False)
    layer.weight.data = torch.eye(3)[..., None, None]
    return layer


def test_the_picture_itself_is_never_rounded_to_fp16():
    network = Function(lambda x, layer: 20 * (x - 0.75) + 1e-3 * layer(2 * x), identity_layer())
    image = torch.linspace(0.75, 0.8, 300).reshape(1, 3, 10, 10)
    graph = to_half(network_graph(network, EXACT, Size(10, 10)).model)
    assert [node.outputs[0].dtype for node in graph.graph if node.op_type == "Conv"] == [HALF]
    np.testing.assert_allclose(run_graph(graph, image), network(image).detach(), atol=1e-5)


def overflows():
    def function(image, first, last):
        values = first(image)
        return last((300 * values) * (300 * values + 1) / 301 / 300)

    return Function(function, identity_layer(), identity_layer())


def test_a_product_that_overflows_stays_in_fp32_and_is_named(tmp_path, caplog):
    caplog.set_level("INFO")
    bundle = build_module(overflows(), tmp_path / "b", precision="fp16")
    layers = json.loads((bundle.path / "plan.json").read_text())["layers"]
    assert [name for name, layer in layers.items() if layer["precision"] == "fp32"] == ["network/Mul_2", "network/Div"]
    assert "network/Mul_2 stays in FP32" in caplog.text
    assert (Restorer(bundle.path, "cpu")(np.full_like(noise(), 255)) == 255).all()


def test_a_plan_that_lets_it_overflow_fails_and_the_node_is_named(tmp_path):
    (tmp_path / "plan.json").write_text('{"layers": {}}')
    with pytest.raises(ParityError, match=r"not finite.*too large for FP16.*network/Mul_2"):
        build_module(overflows(), tmp_path / "b", plan=tmp_path / "plan.json")
