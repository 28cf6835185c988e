"""Channel attention as one C x C matrix: out = (P softmax(q kT / (|q| |k|T) t)) v, with the projection P inside it."""

from __future__ import annotations

import torch.nn.functional as F
from torch import Tensor, nn

from networks.layers.common import Block, ChannelAttention


class LateCosineScores(nn.Module):
    """Divides the small matrix of products by the norms, in place of the two long maps."""

    def forward(self, q: Tensor, k: Tensor, temperature: Tensor) -> Tensor:
        q_norm, k_norm = (x.norm(dim=-1, keepdim=True).clamp(min=1e-12) for x in (q, k))
        return q @ k.transpose(-2, -1) / q_norm / k_norm.transpose(-2, -1) * temperature


class MergedChannelAttention(nn.Module):
    """Takes a batch of one."""

    def __init__(self, source: ChannelAttention) -> None:
        super().__init__()
        self.heads, self.temperature, self.scores = source.heads, source.temperature, source.scores
        self.q, self.q_dwconv, self.kv, self.kv_dwconv = source.q, source.q_dwconv, source.kv, source.kv_dwconv
        self.project_out = source.project_out

    def forward(self, x: Tensor, context: Tensor | None = None, as_tokens: bool = False) -> Tensor:
        channels, bias = x.shape[1], self.project_out.bias
        k, v = self.kv_dwconv(self.kv(x if context is None else context)).chunk(2, dim=1)
        q, k = (part.reshape(self.heads, channels // self.heads, -1) for part in (self.q_dwconv(self.q(x)), k))
        projection = self.project_out.weight.reshape(channels, self.heads, -1).permute(1, 2, 0)
        mixing = (self.scores(q, k, self.temperature).softmax(-1).transpose(1, 2) @ projection).flatten(0, 1)
        v = v.reshape(channels, -1)
        if as_tokens:
            return v.T @ mixing if bias is None else v.T @ mixing + bias
        return (mixing.T @ v if bias is None else mixing.T @ v + bias[:, None]).view_as(x)


class TokenOrderBlock(nn.Module):
    """A channel attention block on [pixels, channels], the order that its norms and tensor cores work in."""

    def __init__(self, source: Block) -> None:
        super().__init__()
        self.attention_norm, self.attention = source.attention_norm, source.attention
        self.feed_forward_norm, self.feed_forward = source.feed_forward_norm, source.feed_forward

    def forward(self, tokens: Tensor, height: int, width: int) -> Tensor:
        def normal(norm: nn.LayerNorm, x: Tensor, *shape: int) -> Tensor:
            x = F.layer_norm(x, x.shape[1:], norm.weight, norm.bias, norm.eps)
            return x.view(*shape, width, -1).permute(0, 3, 1, 2)

        tokens = tokens + self.attention(normal(self.attention_norm, tokens, 1, height), as_tokens=True)
        # Each row as a picture of its own: the same memory on a GPU, and on a CPU it stays in the cache.
        rows = self.feed_forward(normal(self.feed_forward_norm, tokens, height, 1))
        return tokens + rows.permute(0, 2, 3, 1).reshape(tokens.shape)


class TokenOrderStage(nn.Sequential):
    def __init__(self, source: nn.Sequential) -> None:
        super().__init__()
        for name, block in source.named_children():
            assert isinstance(block, Block)
            self.add_module(name, TokenOrderBlock(block))

    @staticmethod
    def suits(stage: nn.Sequential) -> bool:
        def is_block(x: nn.Module) -> bool:
            return type(x) is Block and type(x.attention) is ChannelAttention and type(x.feed_forward) is nn.Sequential

        return len(stage) > 0 and all(map(is_block, stage))

    def forward(self, input: Tensor) -> Tensor:
        _, channels, height, width = input.shape
        tokens = input.permute(0, 2, 3, 1).reshape(-1, channels)
        for block in self:
            tokens = block(tokens, height, width)
        return tokens.view(1, height, width, channels).permute(0, 3, 1, 2)
