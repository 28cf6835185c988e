"""What the real builder lists, and what our graphs are meant to make it list."""

import pytest
import torch
from torch import nn

from export.engines.builder import run_builder
from export.engines.kernels import COPIES, PRODUCTS, SCATTERS, SORTS, read_log
from export.engines.targets import toolchain_without_a_gpu
from export.writing.estimate import EngineCost, Rates
from networks.architectures.dehazeformer import DehazeBlock, WindowAttention
from networks.layers.common import Block, ChannelAttention, GatedFeedForward, conv
from networks.layers.histogram_attention import HistogramAttention
from runtime import BackendError
from runtime.frames import Size
from tests.helpers import engine_of, to_onnx


@pytest.fixture(scope="module")
def one_convolution(tmp_path_factory):
    """8 to 16 channels of 40x30 pixels, 3x3, in FP16."""
    path = tmp_path_factory.mktemp("graph") / "a.onnx"
    return to_onnx(conv(8, 16, 3).half(), path, torch.rand(1, 8, 30, 40).half())


def test_a_kernel_that_can_be_counted_by_hand(one_convolution):
    cost = EngineCost.of(one_convolution)
    (product,) = (kernel for kernel in cost.listing.kernels if kernel.kind == PRODUCTS)
    maps, weights, arithmetic = 2 * 1200 * (8 + 16), 2 * 9 * 8 * 16, 2 * 1200 * 9 * 8 * 16
    assert 0 <= product.traffic - maps - weights < 64 and (product.nodes, product.reads) == (("/Conv",), {"Half"})
    assert {kernel.kind for kernel in cost.listing.kernels} == {PRODUCTS, COPIES} and cost.listing.activation_bytes > 0
    assert cost.milliseconds(Rates(1e-6, 1e9, 1e9)) == pytest.approx(cost.listing.traffic)
    assert cost.milliseconds(Rates(1e9, 1e-9, 1e9)) == pytest.approx(arithmetic)


@pytest.fixture(scope="module")
def log(one_convolution):
    return run_builder(one_convolution, one_convolution.with_suffix(".engine"), toolchain_without_a_gpu())


@pytest.mark.parametrize(
    ("old", "new"),
    [("LayerType", "Type"), ("Outputs", "Results"), ("Dimensions", "Shape"), ("Half", "FP16"), ("Total Act", "Act")],
)
def test_a_log_of_another_form_is_refused(old, new, log):
    with pytest.raises(BackendError, match="does not have the form"):
        read_log(log.replace(old, new))


def kernels_of_block(block, channels, size, folder):
    """The kernels of the block alone, and the bytes of one of its FP16 maps."""
    listing = engine_of(nn.Sequential(conv(3, channels, 3), block, conv(channels, 3, 3)).eval(), size, folder)
    first, *_, last = (
        index
        for index, kernel in enumerate(listing.kernels)
        if kernel.kind == PRODUCTS and {"0/Conv", "2/Conv"} & set(kernel.nodes)
    )
    return listing.kernels[first + 1 : last], 2 * channels * size.width * size.height


def test_a_histogram_block_has_no_int64_and_few_passes_over_its_map(tmp_path):
    block = Block(32, HistogramAttention(32, 2), GatedFeedForward(32))
    kernels, one_map = kernels_of_block(block, 32, Size(320, 180), tmp_path)
    kinds = [kernel.kind for kernel in kernels]
    assert (kinds.count(SORTS), kinds.count(SCATTERS)) == (7, 2)
    assert not any("Int64" in kernel.writes for kernel in kernels)
    # Users plan with the published latency estimates, which follow the traffic. These ceilings may only come down.
    assert len(kernels) <= 50 and sum(kernel.traffic for kernel in kernels) < 72 * one_map


def test_channel_attention_stores_no_map_in_fp32_and_copies_none(tmp_path):
    kernels, one_map = kernels_of_block(Block(32, ChannelAttention(32, 2), conv(32, 32)), 32, Size(320, 180), tmp_path)
    large = [kernel for kernel in kernels if kernel.traffic > 1.5 * one_map]
    assert not any("Float" in kernel.reads | kernel.writes or kernel.kind == COPIES for kernel in large)
    assert sum(kernel.traffic for kernel in kernels) < 27 * one_map  # A ceiling, as for the histogram block.


def test_window_attention_is_fused_and_its_padding_copies_no_map(tmp_path):
    block = DehazeBlock(24, 2, WindowAttention(2, shifted=True))
    kernels, one_map = kernels_of_block(block, 24, Size(640, 360), tmp_path)
    assert sum("gemm_mha" in kernel.name for kernel in kernels) == 1
    assert not any(kernel.kind == COPIES and kernel.traffic > one_map for kernel in kernels)
