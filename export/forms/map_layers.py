"""Layers that the reference runs on tokens, as they run on a map: with no transposes around them."""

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


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


class PlanarNorm(nn.Module):
    def __init__(self, source: ChannelNorm) -> None:
        super().__init__()
        self.weight, self.bias, self.eps = source.weight, source.bias, source.eps

    def forward(self, input: Tensor, parts: Sequence[Tensor] | None = None) -> Any:
        """With `parts`, which are the input cut along its channels, it gives the result in those parts."""
        x = _widened(input)
        centred = x - (mean := x.mean(1, keepdim=True))
        gain = ((centred * centred).mean(1, keepdim=True) + self.eps).sqrt().reciprocal()
        pieces = [centred] if parts is None else [_widened(part) - mean for part in parts]
        results = [(piece * gain).to(input.dtype) for piece in pieces]
        if self.weight is not None:
            widths = [piece.shape[1] for piece in pieces]
            weights, biases = (tensor[:, None, None].split(widths) for tensor in (self.weight, self.bias))
            results = [result * weight + bias for result, weight, bias in zip(results, weights, biases, strict=True)]
        return results[0] if parts is None else results


class PlanarTokenBlock(nn.Module):
    """Its two linear layers are 1x1 convolutions."""

    def __init__(self, source: TokenBlock) -> None:
        super().__init__()
        self.norm1, self.attn, self.norm2, self.spread = source.norm1, source.attn, source.norm2, source.spread
        self.expand, self.contract = (
            Filters(layer.weight[..., None, None], layer.bias) for layer in (source.expand, source.contract)
        )

    def forward(self, x: Tensor, queries: Tensor | None = None) -> Tensor:
        x = x + self.attn(self.norm1(x), queries)
        return x + self.contract(F.gelu(self.spread(self.expand(self.norm2(x)))))


class TaskQueryAttention(TokenAttention):
    """Attends once for each learned query, and then repeats the results, in place of the queries."""

    def __init__(self, source: TokenAttention) -> None:
        nn.Module.__init__(self)
        self.heads, self.task_query, self.shrink, self.norm = (
            source.heads,
            source.task_query,
            source.shrink,
            source.norm,
        )
        self.q, self.kv, self.proj = source.q, source.kv, source.proj

    def forward(self, x: Tensor, queries: Tensor | None) -> Tensor:
        ranks = torch.arange(TASK_QUERIES, dtype=torch.float32, device=x.device).view(1, 1, -1)
        query_of_token = F.interpolate(ranks, size=x.shape[2] * x.shape[3]).flatten().int()
        return to_map(self.attend(self.q(self.task_query), x).index_select(1, query_of_token), like=x)
