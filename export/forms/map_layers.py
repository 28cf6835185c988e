"""Layers that the reference runs on tokens, rewritten to run on the NCHW feature map with no transposes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from networks.layers.common import ChannelNorm
from networks.layers.task_blocks import TASK_QUERIES, TokenAttention, TokenBlock, to_map


class Filters(nn.Module):
    """A convolution that keeps the size, with these weights and as many groups as they imply."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight.detach(), requires_grad=False)
        self.bias = None if bias is None else nn.Parameter(bias.detach(), requires_grad=False)

    def forward(self, x: Tensor) -> Tensor:
        padding, groups = self.weight.shape[-1] // 2, x.shape[1] // self.weight.shape[1]
        return F.conv2d(x, self.weight, self.bias, padding=padding, groups=groups)


def _widened(features: Tensor) -> Tensor:
    """In FP32 at least."""
    return features.to(torch.promote_types(features.dtype, torch.float32))


class PlanarNorm(nn.Module):
    """A layer norm over the channels of an NCHW map."""

    def __init__(self, source: ChannelNorm) -> None:
        super().__init__()
        self.weight, self.bias, self.eps = source.weight, source.bias, source.eps

    def forward(self, input: Tensor, parts: Sequence[Tensor] | None = None) -> Any:
        """`parts` is the input split along its channels. If it is given, the result is a list of the same parts."""
        features = _widened(input)
        mean = features.mean(1, keepdim=True)
        centred = features - mean
        gain = ((centred * centred).mean(1, keepdim=True) + self.eps).sqrt().reciprocal()
        pieces = [centred] if parts is None else [_widened(part) - mean for part in parts]
        results = [(piece * gain).to(input.dtype) for piece in pieces]
        if self.weight is not None:
            widths = [piece.shape[1] for piece in pieces]
            weights, biases = (tensor[:, None, None].split(widths) for tensor in (self.weight, self.bias))
            results = [result * weight + bias for result, weight, bias in zip(results, weights, biases, strict=True)]
        return results[0] if parts is None else results


class PlanarTokenBlock(nn.Module):
    """A token block whose two linear layers are 1x1 convolutions."""

    def __init__(self, source: TokenBlock) -> None:
        super().__init__()
        self.norm1, self.attn, self.norm2, self.spread = source.norm1, source.attn, source.norm2, source.spread
        self.expand = Filters(source.expand.weight[..., None, None], source.expand.bias)
        self.contract = Filters(source.contract.weight[..., None, None], source.contract.bias)

    def forward(self, x: Tensor, queries: Tensor | None = None) -> Tensor:
        x = x + self.attn(self.norm1(x), queries)
        return x + self.contract(F.gelu(self.spread(self.expand(self.norm2(x)))))


class TaskQueryAttention(TokenAttention):
    """Attends once for each learned query and repeats the results, where the reference repeats the queries."""

    def __init__(self, source: TokenAttention) -> None:
        nn.Module.__init__(self)
        self.heads, self.task_query = source.heads, source.task_query
        self.shrink, self.norm = source.shrink, source.norm
        self.q, self.kv, self.proj = source.q, source.kv, source.proj

    def forward(self, x: Tensor, queries: Tensor | None) -> Tensor:
        ranks = torch.arange(TASK_QUERIES, dtype=torch.float32, device=x.device).view(1, 1, -1)
        query_of_token = F.interpolate(ranks, size=x.shape[2] * x.shape[3]).flatten().int()
        return to_map(self.attend(self.q(self.task_query), x).index_select(1, query_of_token), like=x)
