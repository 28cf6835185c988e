"""A reference network with its blocks exchanged for the forms that are deployed."""

from __future__ import annotations

import copy
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from export.exact_attention import ExactAttention
from export.sampled_attention import Curves, SampledAttention
from export.tone_curve import Lookup
from networks.histogram_attention import HistogramAttention
from networks.layers import CosineScores, GatedFeedForward
from networks.task_blocks import TASK_QUERIES, TokenAttention, to_map
from runtime.manifest import Lowering

_Module = TypeVar("_Module", bound=nn.Module)


class LateCosineScores(CosineScores):
    """Divides the small matrix of products by the norms, in place of the two long maps."""

    def forward(self, q: Tensor, k: Tensor, temperature: Tensor) -> Tensor:
        q_norm, k_norm = (x.norm(dim=-1, keepdim=True).clamp(min=1e-12) for x in (q, k))
        return q @ k.transpose(-2, -1) / q_norm / k_norm.transpose(-2, -1) * temperature


class TaskQueryAttention(TokenAttention):
    """Attends once for each learned query, and then repeats the results, in place of the queries."""

    def forward(self, x: Tensor, queries: Tensor | None) -> Tensor:
        ranks = torch.arange(TASK_QUERIES, dtype=torch.float32, device="cpu").view(1, 1, -1)
        query_of_token = F.interpolate(ranks, size=x.shape[2] * x.shape[3]).flatten().int().to(x.device)
        return to_map(self.attend(self.q(self.task_query), x).index_select(1, query_of_token), like=x)


#: Their arithmetic stays in FP32 in every graph: long sums, and places in a table.
FP32_MODULES = (LateCosineScores, Curves, Lookup)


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


def deployable(network: _Module, lowering: Lowering) -> _Module:
    """A copy that shares the network's weights."""
    network = copy.deepcopy(network, {id(tensor): tensor for tensor in (*network.parameters(), *network.buffers())})
    attention = SampledAttention if lowering == "sampled" else ExactAttention
    for name, module in list(network.named_modules()):
        if isinstance(module, HistogramAttention):
            network.set_submodule(name, attention(module))
    for module in network.modules():
        if type(module) is CosineScores:
            module.__class__ = LateCosineScores
        elif type(module) is TokenAttention and module.task_query is not None:
            module.__class__ = TaskQueryAttention
        elif type(module) is GatedFeedForward:
            _widen(module)
    return network.eval()
