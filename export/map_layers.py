"""Layers that the reference runs on tokens, as they run on a map: with no transposes around them."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from networks.layers import ChannelNorm
from networks.task_blocks import TASK_QUERIES, TokenAttention, TokenBlock, to_map


class PlanarNorm(ChannelNorm):
    def forward(self, input: Tensor) -> Tensor:
        x = input.squeeze(0).to(torch.promote_types(input.dtype, torch.float32))
        centred = x - x.mean(0)
        normal = (centred * (1 / ((centred * centred).mean(0) + self.eps).sqrt())).to(input.dtype)[None]
        return normal * self.weight[:, None, None] + self.bias[:, None, None] if self.elementwise_affine else normal


class PlanarLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return F.conv2d(input, self.weight[..., None, None], self.bias)


class PlanarTokenBlock(TokenBlock):
    """Its `expand` and `contract` are PlanarLinear."""

    def forward(self, x: Tensor, queries: Tensor | None = None) -> Tensor:
        x = x + self.attn(self.norm1(x), queries)
        return x + self.contract(F.gelu(self.spread(self.expand(self.norm2(x)))))


class TaskQueryAttention(TokenAttention):
    """Attends once for each learned query, and then repeats the results, in place of the queries."""

    def forward(self, x: Tensor, queries: Tensor | None) -> Tensor:
        ranks = torch.arange(TASK_QUERIES, dtype=torch.float32, device=x.device).view(1, 1, -1)
        query_of_token = F.interpolate(ranks, size=x.shape[2] * x.shape[3]).flatten().int()
        return to_map(self.attend(self.q(self.task_query), x).index_select(1, query_of_token), like=x)
