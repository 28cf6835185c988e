"""A reference network with its blocks exchanged for the forms that are deployed."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor, nn

from export.channel_attention import LateCosineScores, MergedChannelAttention, TokenOrderBlock, TokenOrderStage
from export.dual_scale import UnshuffledFeedForward
from export.exact_attention import ExactAttention
from export.map_layers import PlanarLinear, PlanarNorm, PlanarTokenBlock, TaskQueryAttention
from export.sampled_attention import Curves, SampledAttention
from export.sampling import Sampling
from export.tone_curve import Lookup
from export.work_size import GuidedUpsampling
from networks.dark_channel import DarkChannelPrior
from networks.histoformer import DualScaleFeedForward
from networks.histogram_attention import HistogramAttention
from networks.layers import Block, ChannelAttention, ChannelNorm, CosineScores, GatedFeedForward
from networks.task_blocks import TokenAttention, TokenBlock

_Module = TypeVar("_Module", bound=nn.Module)

#: Their arithmetic stays in FP32 in every graph: long sums, and places in a table.
FP32_MODULES = (LateCosineScores, PlanarNorm, Curves, Lookup, GuidedUpsampling, DarkChannelPrior)
#: Forms that differ from the reference's in their `forward` alone.
_SUBCLASSES: dict[type, type] = {
    CosineScores: LateCosineScores,
    ChannelNorm: PlanarNorm,
    ChannelAttention: MergedChannelAttention,
    TokenBlock: PlanarTokenBlock,
}


def _widen(feed_forward: GatedFeedForward) -> None:
    """Zero channels up to a multiple of 32, as tensor cores want, where that adds at most 15% of work."""
    hidden = feed_forward.project_out.in_channels
    if not 0 < (extra := -hidden % 32) <= 0.15 * hidden:
        return

    def padded(tensor: Tensor, axis: int, parts: int) -> nn.Parameter:
        zeros = torch.zeros_like(tensor.narrow(axis, 0, extra))
        return nn.Parameter(torch.cat([x for part in tensor.chunk(parts, axis) for x in (part, zeros)], axis))

    for layer in (feed_forward.project_in, feed_forward.dwconv):
        layer.weight = padded(layer.weight, 0, parts=2)
        layer.bias = None if layer.bias is None else padded(layer.bias, 0, parts=2)
    feed_forward.dwconv.groups += 2 * extra
    feed_forward.project_out.weight = padded(feed_forward.project_out.weight, 1, parts=1)


def _is_channel_attention_stage(module: nn.Module) -> bool:
    def is_block(x: nn.Module) -> bool:
        return type(x) is Block and type(x.attention) is ChannelAttention and type(x.feed_forward) is nn.Sequential

    return type(module) is nn.Sequential and len(module) > 0 and all(map(is_block, module))


def absorbed_layers(network: nn.Module) -> list[str]:
    """The convolutions of a deployable network that, at some frame size, are merged into a product and have no node."""
    merged = {MergedChannelAttention: ("project_out",), SampledAttention: ("qk", "qk_dwconv")}
    return [f"{name}.{layer}" for name, module in network.named_modules() for layer in merged.get(type(module), ())]


def copy_of(network: _Module, shared: Iterable[Tensor] = ()) -> _Module:
    # weight_norm leaves its result as a plain attribute, which PyTorch refuses to copy.
    computed = {id(x): x.detach() for module in network.modules() for x in vars(module).values() if torch.is_tensor(x)}
    return copy.deepcopy(network, computed | {id(tensor): tensor for tensor in shared})


def deployable(network: _Module, sampling: Sampling | None, shuffles_ties: bool = False) -> _Module:
    """A copy for a batch of one, which shares the network's weights. With no `sampling`, every rewrite is exact."""
    network = copy_of(network, shared=(*network.parameters(), *network.buffers()))
    for name, module in list(network.named_modules()):
        if type(module) is HistogramAttention:
            form = partial(SampledAttention, sampling=sampling) if sampling else ExactAttention
            network.set_submodule(name, form(module, shuffles_ties=shuffles_ties))
        elif type(module) is DualScaleFeedForward:
            network.set_submodule(name, UnshuffledFeedForward(module))
        elif _is_channel_attention_stage(module):
            module.__class__ = TokenOrderStage
            for block in module.children():
                block.__class__ = TokenOrderBlock
    for module in network.modules():
        if type(module) is TokenBlock:
            module.expand.__class__ = module.contract.__class__ = PlanarLinear
        elif type(module) is TokenAttention and module.task_query is not None:
            module.__class__ = TaskQueryAttention
        elif type(module) is GatedFeedForward:
            _widen(module)
        module.__class__ = _SUBCLASSES.get(type(module), type(module))
    return network.eval()
