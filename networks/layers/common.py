"""Layers that several networks share."""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def conv(inputs: int, outputs: int, kernel: int = 1, stride: int = 1, bias: bool = False) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=bias)


def depthwise(channels: int, kernel: int = 3, dilation: int = 1, bias: bool = False) -> nn.Conv2d:
    padding = dilation * (kernel // 2)
    return nn.Conv2d(channels, channels, kernel, padding=padding, dilation=dilation, groups=channels, bias=bias)


def stack(count: int, make: Callable[[], nn.Module]) -> nn.Sequential:
    return nn.Sequential(*(make() for _ in range(count)))


def crop_like(x: Tensor, like: Tensor) -> Tensor:
    return x[..., : like.shape[2], : like.shape[3]]


class ChannelNorm(nn.LayerNorm):
    """LayerNorm over the channels of each pixel."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class Block(nn.Module):
    """x += attention(norm(x)); x += feed_forward(norm(x))."""

    def __init__(self, channels: int, attention: nn.Module, feed_forward: nn.Module, affine: bool = True) -> None:
        super().__init__()
        self.attention_norm = ChannelNorm(channels, elementwise_affine=affine)
        self.attention = attention
        self.feed_forward_norm = ChannelNorm(channels, elementwise_affine=affine)
        self.feed_forward = feed_forward

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.attention_norm(x))
        return x + self.feed_forward(self.feed_forward_norm(x))


class ResidualBlock(nn.Module):
    def __init__(self, channels: int, scale: float = 0.1) -> None:
        super().__init__()
        self.scale = scale
        self.conv1 = conv(channels, channels, 3, bias=True)
        self.conv2 = conv(channels, channels, 3, bias=True)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.scale * self.conv2(F.relu(self.conv1(x)))


class GatedFeedForward(nn.Module):
    """Restormer's GDFN."""

    def __init__(self, channels: int, expansion: float = 2.66, bias: bool = False) -> None:
        super().__init__()
        hidden = int(expansion * channels)
        self.project_in = conv(channels, 2 * hidden, bias=bias)
        self.dwconv = depthwise(2 * hidden, bias=bias)
        self.project_out = conv(hidden, channels, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.dwconv(self.project_in(x)).chunk(2, dim=1)
        return self.project_out(F.gelu(gate) * value)


class CosineScores(nn.Module):
    """The cosine between each row of q and each row of k, times the head's temperature."""

    def forward(self, q: Tensor, k: Tensor, temperature: Tensor) -> Tensor:
        return F.normalize(q, dim=-1) @ F.normalize(k, dim=-1).transpose(-2, -1) * temperature


class ChannelAttention(nn.Module):
    """Attention between channels: queries from `x`, keys and values from `context`, or from `x` too."""

    def __init__(self, channels: int, heads: int, bias: bool = False) -> None:
        super().__init__()
        self.heads = heads
        self.temperature = nn.Parameter(torch.ones(heads, 1, 1))
        self.q = conv(channels, channels, bias=bias)
        self.q_dwconv = depthwise(channels, bias=bias)
        self.kv = conv(channels, 2 * channels, bias=bias)
        self.kv_dwconv = depthwise(2 * channels, bias=bias)
        self.scores = CosineScores()
        self.project_out = conv(channels, channels, bias=bias)

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        q = self.q_dwconv(self.q(x))
        k, v = self.kv_dwconv(self.kv(x if context is None else context)).chunk(2, dim=1)
        q, k, v = (part.reshape(x.shape[0], self.heads, -1, x.shape[2] * x.shape[3]) for part in (q, k, v))
        mixed = self.scores(q, k, self.temperature).softmax(-1) @ v
        return self.project_out(mixed.reshape(x.shape))
