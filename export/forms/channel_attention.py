"""Channel attention as one C x C matrix: out = (P softmax(q kT / (|q| |k|T) t)) v, with the projection P inside it."""

from __future__ import annotations

import torch.nn.functional as F
from torch import Tensor, nn

from networks.layers.common import ChannelAttention


class LateCosineScores(nn.Module):
    """Divides the small matrix of products by the norms, in place of the two long maps."""

    def forward(self, q: Tensor, k: Tensor, temperature: Tensor) -> Tensor:
        q_norm = q.norm(dim=-1, keepdim=True).clamp(min=1e-12)
        k_norm = k.norm(dim=-1, keepdim=True).clamp(min=1e-12)
        return q @ k.transpose(-2, -1) / q_norm / k_norm.transpose(-2, -1) * temperature


class MergedChannelAttention(nn.Module):
    """Takes a batch of one."""

    def __init__(self, source: ChannelAttention) -> None:
        super().__init__()
        self.heads, self.temperature, self.scores = source.heads, source.temperature, source.scores
        self.q, self.q_dwconv, self.kv, self.kv_dwconv = source.q, source.q_dwconv, source.kv, source.kv_dwconv
        self.project_out = source.project_out

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        channels = x.shape[1]
        k, v = self.kv_dwconv(self.kv(x if context is None else context)).chunk(2, dim=1)
        by_head = (self.heads, channels // self.heads, -1)
        q = self.q_dwconv(self.q(x)).reshape(by_head)
        k = k.reshape(by_head)
        projection = self.project_out.weight.reshape(channels, self.heads, -1).permute(1, 2, 0)
        attention = self.scores(q, k, self.temperature).softmax(-1)
        mixing = (attention.transpose(1, 2) @ projection).flatten(0, 1)
        # Apply the matrix as a 1x1 convolution: an engine then reads v in its own layout, and fuses the residual sum.
        return F.conv2d(v, mixing.T[..., None, None], self.project_out.bias)
