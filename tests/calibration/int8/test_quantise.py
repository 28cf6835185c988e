import numpy as np
import pytest
import torch
from torch import nn

from calibration.int8.equalisation import choose_divisors, equalise
from calibration.int8.placement import boundaries, int8_layers, placement_faults
from calibration.int8.statistics import Statistics, collect_statistics, input_range
from calibration.layers import multiply_accumulates, share_of_arithmetic, weight_layers
from calibration.plan import Layer, Plan
from export.forms.table import deployable
from export.forms.tracing import trace
from export.passes.classic_rules import classic_faults
from export.passes.order import deployed_graph
from export.passes.shorten_sorts import shorten_sorts
from onnx_graphs import HALF, Builder, as_image, tidy
from runtime.bundle.choices import EXACT
from runtime.frames import Size
from tests.helpers import SMALL, Function, noise, run_graph, small

FRAMES = [noise(seed=seed) for seed in range(3)]
IMAGE = as_image(FRAMES[0])["image"]


def chain(*layers):
    return trace(Function(lambda x, layers: layers(x), nn.Sequential(*layers)), SMALL)


def whole_plan(model, equalised=False, corrected=False):
    statistics, layers = collect_statistics(model, FRAMES), weight_layers(model)
    divisors = {name: choose_divisors(layer, statistics[name]) for name, layer in layers.items() if equalised}
    ranges = {name: input_range(found, "min-max", divisors.get(name)) for name, found in statistics.items()}
    return Plan(
        layers={name: Layer(precision="int8", range=reach) for name, reach in ranges.items()},
        equalisation={name: values.tolist() for name, values in divisors.items() if values is not None},
        input_means={name: found.mean.tolist() for name, found in statistics.items() if corrected},
    )


def error(model, plan):
    return run_graph(deployed_graph(model, plan), IMAGE) - run_graph(model, IMAGE)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def removeweather():
    """It has every kind of layer: plain, depthwise and transposed convolutions, and linear layers."""
    return shorten_sorts(trace(deployable(small("removeweather"), EXACT), SMALL))


def test_only_layers_with_weights_go_to_int8_in_the_form_that_fuses(removeweather):
    graph = deployed_graph(removeweather, whole_plan(removeweather, equalised=True, corrected=True))
    assert placement_faults(graph) == classic_faults(graph, for_board=True) == []
    layers = int8_layers(graph)
    assert {node.name for node in layers} == set(weight_layers(removeweather))
    assert {node.op_type for node in layers} == {"Conv", "ConvTranspose", "MatMul"}
    assert all(node.outputs[0].dtype == HALF for node in layers)
    modules = [node.name.split("/")[0] for node in layers]
    assert not [module for module in modules if module.endswith((".scores", "attention"))]


def test_equalising_alone_changes_nothing():
    model = chain(
        nn.Conv2d(3, 8, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(8, 8, 3, padding=1, padding_mode="reflect", groups=8),
        nn.GELU(),
        nn.Conv2d(8, 6, 1, groups=2),
        nn.ConvTranspose2d(6, 3, 4, 2, 1),
        nn.Linear(128, 5),
    )
    expected, rng = run_graph(model, IMAGE), np.random.default_rng(0)
    for layer in weight_layers(model).values():
        equalise(layer, rng.uniform(0.1, 10, layer.channels).astype(np.float32), model.graph)
    np.testing.assert_allclose(run_graph(tidy(model), IMAGE), expected, atol=1e-5)
    assert [node.op_type for node in model.graph].count("Mul") == 3  # The other two went into the layer before.


def test_equalising_mends_uneven_channels():
    first, second, gains = nn.Conv2d(3, 8, 1, bias=False), nn.Conv2d(8, 3, 1), torch.logspace(0, 1.5, 8)
    first.weight.data *= gains.view(-1, 1, 1, 1)
    second.weight.data /= gains.view(1, -1, 1, 1)
    model = chain(first, second)
    assert error(model, whole_plan(model, equalised=True)).std() < 0.5 * error(model, whole_plan(model)).std()


def test_bias_correction_removes_the_colour_shift_of_rounded_weights():
    layer = nn.Conv2d(3, 3, 7, bias=False)
    layer.weight.data.fill_(0.003)
    layer.weight.data[:, 0, 0, 0] = 1  # Sets a step that rounds all the others to zero.
    model = chain(layer)
    plain, corrected = (abs(error(model, whole_plan(model, corrected=on)).mean()) for on in (False, True))
    assert plain > 0.2  # 146 weights of 0.003 are lost, on a mean of 0.5.
    assert corrected < 1 / 255  # The gate allows a colour shift of one level.


def test_work_and_boundaries_are_counted():
    model = chain(
        nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(), nn.Conv2d(4, 4, 1), nn.GELU(), nn.ConvTranspose2d(4, 3, 2, 2)
    )
    per_pixel = [multiply_accumulates(node) // (64 * 48) for node in model.graph]
    assert [count for count in per_pixel if count] == [108, 16, 48]
    first, _, last = weight_layers(model)
    assert share_of_arithmetic(model, [first, last]) == pytest.approx(156 / 172)
    whole = whole_plan(model)
    plans = (whole, whole.with_int8([first]), whole.with_int8([]))
    assert [boundaries(deployed_graph(model, plan)) for plan in plans] == [4, 2, 0]


def misplace(graph, fault):
    (layer,), op = int8_layers(graph), Builder(graph.graph, "misplaced")
    quantiser = layer.inputs[0].producer().inputs[0].producer()
    if fault == "must feed one":
        op("Relu", layer.inputs[0])
    elif fault == "both be quantised":
        layer.replace_input_with(1, op.constant(np.ones((3, 3, 1, 1))))
    elif fault == "zero point of 0":
        quantiser.replace_input_with(2, op.constant(3, np.int8))
    else:
        layer.inputs[1].producer().inputs[0].producer().replace_input_with(1, op.constant(0.1))
    graph.graph.extend(op.nodes)


@pytest.mark.parametrize("fault", ["must feed one", "both be quantised", "zero point of 0", "each output channel"])
def test_the_placement_rule_catches(fault):
    model = chain(nn.Conv2d(3, 3, 1))
    graph = deployed_graph(model, whole_plan(model))
    misplace(graph, fault)
    assert any(fault in found for found in placement_faults(graph))


def test_statistics_cover_every_frame_in_bounded_memory():
    model = trace(Function(lambda x, layer: layer(x), nn.Conv2d(3, 3, 1)), Size(4, 4))
    (found,) = collect_statistics(model, (np.full((4, 4, 3), level, np.uint8) for level in range(256))).values()
    assert found.peak == pytest.approx([1] * 3) and found.mean == pytest.approx([0.5] * 3, abs=1e-4)
    assert found.pixels.shape == (3, 2048) and found.pixels.mean() == pytest.approx(0.5, abs=0.03)


def test_percentile_and_entropy_clip_outliers_and_min_max_does_not():
    pixels = np.random.default_rng(0).laplace(size=(32, 2048)).astype(np.float32)
    pixels[0, 0] = 40
    found = Statistics(np.abs(pixels).max(axis=1), pixels.mean(axis=1), pixels)
    assert input_range(found, "min-max") == 40
    # One in 10,000 of a Laplace distribution's magnitudes is above ln(10,000), and one in 1,000 above 7.
    assert input_range(found, "percentile") == pytest.approx(np.log(10_000), rel=0.1)
    assert 7 < input_range(found, "entropy") < 40 / 2  # Clipping is worth it only if it gains a bit of precision.
