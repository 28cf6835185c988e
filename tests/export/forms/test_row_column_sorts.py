import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import networks
import weather
from export.forms.exact_attention import ExactAttention
from export.forms.row_column_sorts import CoarseSorts, _lattice, coarse_blocks, sort_whole, stride_for
from export.forms.table import deployable
from export.forms.tracing import trace
from networks.layers.common import conv
from networks.layers.histogram_attention import HistogramAttention
from runtime.bundle.choices import COARSE, EXACT, LEAN
from runtime.frames import Size
from tests.helpers import Function, engine_of, relative_error, run_graph, small, trained, two_attentions
from training.agreement import WithCoarseTwin

#: The root-mean-square error of a coarse block's output averaged over 8x8 pixels, as a share of that output.
COARSE_TOLERANCE = 0.25
ONLY_COARSE = EXACT.but(coarse=True)

pytestmark = pytest.mark.usefixtures("seeded_without_gradients")


@given(st.integers(2, 300), st.integers(2, 300), st.integers(0, 5))
def test_the_lattice_lies_in_the_map_and_keeps_its_columns(height, width, offset):
    rows, columns = np.divmod(_lattice(height, width, 2, offset), width)
    assert rows.shape == (height // 2, width // 2) and 0 <= rows.min() <= rows.max() < height
    assert (columns == columns[0]).all() and np.abs(rows - 2 * np.arange(len(rows))[:, None]).max() <= 2


@pytest.mark.parametrize("period", [2, 4, 8])
def test_the_lattice_meets_every_phase_of_a_pixel_shuffles_pattern(period):
    for places in np.divmod(_lattice(360, 640, 2, 0), 640):
        np.testing.assert_allclose(np.bincount(places.ravel() % period) / places.size, 1 / period, atol=0.02)


@pytest.mark.parametrize("size", [(120, 160), (121, 159)])
def test_each_pixel_gets_the_result_of_its_own_value(size):
    """On noise, where its neighbours say nothing of it."""
    x = torch.rand(2, 3, *size).double()
    surface, unsort = CoarseSorts().sort(x, 2)
    assert relative_error(surface, sort_whole(x, x)[0]) < 0.05
    assert relative_error(unsort(torch.sin(4 * surface)), torch.sin(4 * x)) < 0.03


def test_what_the_table_cannot_explain_goes_back_to_its_place():
    """Values fall by far more from column to column than down one, and the result follows the row."""
    down = torch.linspace(-1, 1, 120).double()[:, None]
    x = -(down + 10 * torch.arange(160))[None, None]
    result = down.expand_as(x)
    assert relative_error(CoarseSorts().sort(x, 2)[1](result), sort_whole(x, x)[1](result)) < 0.15


def test_a_lamp_and_a_dark_figure_get_the_results_of_the_extremes():
    x = 0.1 * torch.rand(1, 1, 180, 320).double()
    x[..., 50:54, 70:74], x[..., 100:120, 200:208] = 5, -3
    surface, unsort = CoarseSorts().sort(x, 2)
    result = unsort(surface)
    assert result[..., 50:54, 70:74].mean() > 4 and result[..., 100:120, 200:208].mean() < -2.7


@pytest.mark.parametrize(
    ("name", "size"), [("starter", (1280, 720)), ("first-starter", (1280, 720)), ("histoformer-small", (256, 224))]
)
def test_each_coarse_block_of_a_trained_network_is_close_to_the_reference(name, size):
    network, errors = trained(name), []

    def compare(block, inputs, expected):
        if stride_for(*expected.shape[2:]) > 1:
            result = ExactAttention(block, ONLY_COARSE)(inputs[0])
            errors.append(relative_error(nn.functional.avg_pool2d(result, 8), nn.functional.avg_pool2d(expected, 8)))

    for block in coarse_blocks(network).values():
        block.register_forward_hook(compare)
    networks.restore_frame(network, weather.ordinary_scenes(*size)[0].frame)
    assert 0 < max(errors) < COARSE_TOLERANCE, errors


def test_the_first_block_and_small_maps_are_sorted_whole():
    network = small("histoformer").double()
    blocks = [module for module in deployable(network, COARSE).modules() if isinstance(module, ExactAttention)]
    assert [block.coarse is not None for block in blocks] == [False] + [True] * 7
    x = torch.rand(1, 3, 96, 128).double()
    assert relative_error(deployable(network, ONLY_COARSE)(x), network(x)) < 1e-10


def test_training_runs_the_lowering_that_is_deployed():
    network, x = small("histoformer").double(), torch.rand(2, 3, 120, 120).double()
    own, coarse = WithCoarseTwin(network, 120 * 120)(x)
    assert torch.equal(own, network(x)) and relative_error(coarse, own) > 1e-4
    assert relative_error(coarse[1:], deployable(network, ONLY_COARSE)(x[1:])) < 1e-10


def test_the_onnx_graph_is_the_form_and_survives_a_map_with_no_range():
    form = Function(lambda x, block: block(x), ExactAttention(HistogramAttention(3, 1), ONLY_COARSE))
    model, x = trace(form, Size(131, 127)), torch.randn(1, 3, 127, 131)
    # In float32 a few near-ties swap, so the bulk of the pixels is compared.
    assert np.quantile(np.abs(run_graph(model, x) - form(x).numpy()), 0.98) < 1e-2 * float(form(x).std())
    assert np.isfinite(run_graph(model, np.ones_like(x))).all()
    assert np.isnan(run_graph(model, np.full_like(x, np.nan))).any()


def test_the_engine_moves_less_from_the_smallest_coarse_map_on(tmp_path):
    network = nn.Sequential(conv(3, 32), two_attentions(32), conv(32, 3))
    coarse, whole = (engine_of(network, Size(140, 100), tmp_path, lowering).traffic for lowering in (COARSE, LEAN))
    assert coarse < whole
