"""The table from each block of a reference network to the form that is deployed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import nn

from export.forms.channel_attention import LateCosineScores, MergedChannelAttention
from export.forms.exact_attention import ExactAttention, HistogramBlock, SoftmaxPlusOne
from export.forms.feed_forward import PaddedFeedForward, UnshuffledFeedForward
from export.forms.map_layers import PlanarNorm, PlanarTokenBlock, TaskQueryAttention
from export.forms.row_column_sorts import SurfaceCurve, coarse_blocks
from export.forms.sampled_attention import Curves, SampledAttention
from export.forms.tone_curve import Lookup
from export.forms.window_attention import MergedFusion, OnePassMapNorm, WindowBlock
from export.sources.work_size import GuidedUpsampling
from export.sources.wrapper import copy_of
from networks.architectures.dark_channel import DarkChannelPrior
from networks.architectures.dehazeformer import DehazeBlock, MapNorm, SelectiveFusion
from networks.architectures.histoformer import DualScaleFeedForward
from networks.layers.common import Block, ChannelAttention, ChannelNorm, CosineScores, GatedFeedForward
from networks.layers.histogram_attention import HistogramAttention
from networks.layers.task_blocks import TokenAttention, TokenBlock
from runtime.bundle.choices import Lowering


def _histogram_attention(block: HistogramAttention, lowering: Lowering, for_cpu: bool) -> nn.Module:
    return SampledAttention(block, lowering, for_cpu) if lowering.samples else ExactAttention(block, lowering)


#: A form keeps the names of its block's layers, since precision plans name them. Those layers get their own forms.
FAST_FORMS: dict[type[nn.Module], Callable[[Any, Lowering, bool], nn.Module]] = {
    Block: lambda block, *_: HistogramBlock(block) if type(block.attention) is HistogramAttention else block,
    HistogramAttention: _histogram_attention,
    ChannelAttention: lambda block, *_: MergedChannelAttention(block),
    CosineScores: lambda *_: LateCosineScores(),
    ChannelNorm: lambda block, *_: PlanarNorm(block),
    GatedFeedForward: lambda block, *_: PaddedFeedForward(block),
    DualScaleFeedForward: lambda block, *_: UnshuffledFeedForward(block),
    DehazeBlock: lambda block, *_: block if block.windows is None else WindowBlock(block),
    MapNorm: lambda block, *_: OnePassMapNorm(block),
    SelectiveFusion: lambda block, *_: MergedFusion(block),
    TokenBlock: lambda block, *_: PlanarTokenBlock(block),
    TokenAttention: lambda block, *_: block if block.task_query is None else TaskQueryAttention(block),
}
#: The arithmetic of these modules stays in FP32 in every graph, since they take long sums or compute table indices.
FP32_MODULES = (
    LateCosineScores,
    SoftmaxPlusOne,
    PlanarNorm,
    Curves,
    SurfaceCurve,
    Lookup,
    GuidedUpsampling,
    DarkChannelPrior,
)


def deployable(network: nn.Module, lowering: Lowering, for_cpu: bool = False) -> nn.Module:
    """A copy of the network with each block in its fast form. It takes a batch of one, and shares the weights."""
    network = copy_of(network, shared=(*network.parameters(), *network.buffers()))
    may_be_coarse = set(coarse_blocks(network).values())

    def exchanged(module: nn.Module) -> nn.Module:
        make_form = FAST_FORMS.get(type(module))
        own_lowering = lowering if module in may_be_coarse else lowering.but(coarse=False)
        form = make_form(module, own_lowering, for_cpu) if make_form else module
        for name, child in list(form.named_children()):
            childs_form = exchanged(child)
            if childs_form is not child:
                form.set_submodule(name, childs_form)
        return form

    form = exchanged(network)
    for module in form.modules():
        module.training = False  # The module of an exported program refuses `eval`.
    return form


def has_histogram_attention(network: nn.Module) -> bool:
    return any(type(module) is HistogramAttention for module in network.modules())
