"""Block by block in float64, where there is no chaos to hide a fault."""

import numpy as np
import pytest
import torch
from torch import nn

import networks
import weather
from calibration.plan import ABSORBED
from export.forms.exact_attention import ExactAttention
from export.forms.sampled_attention import Curves, SampledAttention
from export.forms.sampling import Sampling
from export.forms.table import FAST_FORMS, deployable
from export.forms.tone_curve import tabulate
from export.forms.tracing import network_graph, trace
from export.passes.fold_affine import fold_affine
from export.passes.order import deployed_graph
from export.passes.shorten_sorts import shorten_sorts
from networks.architectures.dehazeformer import DehazeBlock, MapNorm, SelectiveFusion, WindowAttention
from networks.layers.common import Block, ChannelAttention, ChannelNorm, CosineScores, GatedFeedForward
from networks.layers.histogram_attention import HistogramAttention
from networks.layers.task_blocks import TokenBlock
from runtime.bundle.choices import EXACT, LEAN, THOROUGH, Lowering
from runtime.frames import Size
from tests.helpers import SMALL_NETWORKS, TRAINED, Function, evaluate, relative_error, run_graph, small, trained

#: The root-mean-square error of a sampled block's output, as a share of that output.
SAMPLED_TOLERANCE = 0.05

pytestmark = pytest.mark.usefixtures("seeded_without_gradients")


@pytest.mark.parametrize(("channels", "heads", "size"), [(8, 1, (12, 10)), (12, 4, (7, 9)), (9, 3, (5, 5))])
def test_the_exact_block_is_the_reference(channels, heads, size):
    block, x = HistogramAttention(channels, heads).double(), torch.randn(1, channels, *size).double()
    for shuffles in (False, True):
        assert relative_error(ExactAttention(block, Lowering(shuffles_ties=shuffles))(x), block(x)) < 1e-12


@pytest.mark.parametrize("name", SMALL_NETWORKS)
def test_every_exact_rewrite_leaves_the_network_as_it_was(name):
    network, x = small(name).double(), torch.rand(1, 3, 70, 90).double()
    expected = network(x)
    assert relative_error(deployable(network, EXACT)(x), expected) < 1e-10
    assert torch.equal(network(x), expected)


@pytest.mark.parametrize("name", ["removeweather", "histoformer", "local-global"])
def test_the_last_rewrites_of_the_graph_leave_its_blocks_as_they_were(name):
    block = next(module for module in small(name).modules() if isinstance(module, Block)).double()
    for parameter in block.parameters():
        parameter.add_(0.3 * torch.randn_like(parameter))
    widen = nn.Conv2d(3, block.attention_norm.normalized_shape[0], 1).double()
    network = Function(lambda x, widen, stage: stage(widen(x.double())), widen, nn.Sequential(block))
    model, x = network_graph(network, EXACT, Size(6, 5)).model, torch.rand(1, 3, 5, 6)
    rewritten = deployed_graph(model, None)
    assert any("/part_1/" in node.name for node in rewritten.graph)
    assert any("/folded/" in key for key in fold_affine(model).graph.initializers) == (name != "histoformer")
    # The exporter stores a norm's epsilon in float32.
    assert relative_error(evaluate(rewritten, x), network(x)) < 1e-7


@pytest.mark.parametrize(
    ("pixels", "heads", "lean", "thorough"),
    [(4096, 1, 0, 0), (14_400, 2, 1, 0), (14_400, 8, 0, 0), (57_600, 2, 1, 4), (57_600, 4, 2, 4), (921_600, 1, 4, 4)],
)
def test_each_block_takes_the_samples_that_its_size_warrants(pixels, heads, lean, thorough):
    assert [Sampling.of(lowering).samples(pixels, heads) for lowering in (LEAN, THOROUGH)] == [lean, thorough]


def test_hidden_channels_are_padded_for_tensor_cores():
    block, x = nn.Sequential(GatedFeedForward(64, bias=True)).double(), torch.randn(1, 64, 5, 5).double()
    padded = deployable(block, EXACT)
    assert padded[0].project_out.weight.shape[1] == 176
    assert relative_error(padded(x), block(x)) < 1e-12


@pytest.fixture(scope="module", params=TRAINED)
def trained_blocks(request):
    """Each large attention block of a trained network, with its input on a foggy frame."""
    network, blocks = trained(request.param).double(), []
    for module in network.modules():
        if isinstance(module, HistogramAttention):
            module.register_forward_pre_hook(lambda block, inputs: blocks.append((block, inputs[0].clone())))
    size = {"first-starter": (1280, 720), "histoformer-small": (320, 200)}[request.param]
    networks.restore_frame(network, weather.ordinary_scenes(*size)[0].frame)
    return [(block, x) for block, x in blocks if Sampling.of(LEAN).samples(x[0, 0].numel(), block.heads)]


@pytest.mark.parametrize("lowering", [LEAN, THOROUGH])
def test_each_sampled_block_is_close_to_the_reference(lowering, trained_blocks):
    errors = [relative_error(SampledAttention(block, lowering)(x), block.forward(x)) for block, x in trained_blocks]
    assert len(errors) >= 2 and 0 < max(errors) < SAMPLED_TOLERANCE, errors


def test_q_and_k_at_the_samples_alone_are_the_same(trained_blocks):
    block, x = trained_blocks[1]
    dense, at_samples = (SampledAttention(block, LEAN) for _ in range(2))
    dense.cost_of_a_sample, at_samples.cost_of_a_sample = np.inf, 0
    assert relative_error(at_samples(x), dense(x)) < 1e-10


def test_a_table_entry_is_its_neighbours_mean_or_else_interpolated():
    rng = np.random.default_rng(0)
    points = np.sort(np.concatenate([rng.uniform(-5, 300, 2000), np.full(1000, 500.5), rng.uniform(900, 1000, 840)]))
    values = rng.normal(size=3840)
    table = tabulate(torch.tensor(points)[None] / 4 + 3, torch.tensor(values)[None], 3, 4, 1024)[0].numpy()
    for entry in range(1024):
        near = values[(points >= entry - 1) & (points < entry + 1)]
        assert table[entry] == pytest.approx(near.mean() if near.size else np.interp(entry, points, values), abs=1e-9)


@pytest.mark.parametrize("lowering", [EXACT, LEAN, THOROUGH])
def test_the_onnx_graph_of_a_block_is_the_block(lowering):
    network = deployable(Function(lambda x, block: block(x), HistogramAttention(3, 3)), lowering)
    x = torch.randn(1, 3, 127, 131)
    result = run_graph(shorten_sorts(trace(network, Size(131, 127))), x)
    # In float32 a few near-ties swap, so the bulk of the pixels is compared.
    expected = network(x).numpy()
    errors = np.abs(result - expected) / expected.std()
    assert np.median(errors) < 1e-3 and np.quantile(errors, 0.98) < 1e-2


@pytest.mark.parametrize("value", [0.0, 1.0, np.nan])
def test_the_sampled_graph_survives_a_map_with_no_range(value):
    network = deployable(Function(lambda x, block: block(x), HistogramAttention(3, 1)), LEAN)
    result = run_graph(trace(network, Size(128, 128)), np.full((1, 3, 128, 128), value))
    assert np.isnan(result).any() if np.isnan(value) else np.isfinite(result).all()


def test_a_graph_says_which_lowering_it_came_out_in_and_which_layers_it_merged():
    network = Function(lambda x, block: block(x), HistogramAttention(3, 1))
    tiny, large = (network_graph(network, LEAN.but(shuffles_ties=True), size) for size in (Size(8, 8), Size(200, 160)))
    assert (tiny.lowering, large.lowering) == (EXACT.but(shuffles_ties=True), LEAN.but(shuffles_ties=True))
    assert tiny.model.metadata_props[ABSORBED] == ""
    assert large.model.metadata_props[ABSORBED] == "layers.0.qk/Conv layers.0.qk_dwconv/Conv"


@pytest.mark.parametrize("name", SMALL_NETWORKS)
def test_no_block_with_a_fast_form_is_left(name):
    always = {HistogramAttention, ChannelAttention, CosineScores, ChannelNorm, GatedFeedForward, TokenBlock}
    always |= {MapNorm, SelectiveFusion}
    assert always <= set(FAST_FORMS) and not always & set(map(type, deployable(small(name), LEAN).modules()))


@pytest.mark.parametrize(("channels", "heads", "shifted"), [(24, 2, False), (16, 2, True), (15, 3, True)])
def test_a_window_block_is_the_reference_whatever_its_heads_width(channels, heads, shifted):
    block, x = DehazeBlock(channels, 2, WindowAttention(heads, shifted)).double(), torch.randn(1, channels, 19, 24)
    for parameter in block.parameters():
        parameter.add_(0.3 * torch.randn_like(parameter))
    assert relative_error(deployable(block, EXACT)(x.double() + 5), block(x.double() + 5)) < 1e-12


def test_a_pixel_in_both_tails_gets_one_result():
    """A scatter may write them in either order."""
    v, tails = torch.zeros(1, 2, 3840), torch.zeros(1, 2, 8)
    tails[0, 0, 0], tails[0, 1, 4:] = -1, 1
    at_tails = torch.rand(1, 2, 8)
    *_, results = Curves(256)(v, torch.rand(1, 2, 3840), tails, at_tails)
    assert len(results[0, 0, 1:].unique()) == 1
    assert results[0, 0, 0] == at_tails[0, 0, 0] and torch.equal(results[0, 1], at_tails[0, 1])
