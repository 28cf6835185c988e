"""Channel attention as one C x C matrix: out = (P softmax(q kT / (|q| |k|T) t)) v, with the projection P inside it."""

from __future__ import annotations

import torch.nn.functional as F
from torch import Tensor, nn

from networks.layers.common import ChannelAttention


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

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        channels = x.shape[1]
        k, v = self.kv_dwconv(self.kv(x if context is None else context)).chunk(2, dim=1)
        q, k = (part.reshape(self.heads, channels // self.heads, -1) for part in (self.q_dwconv(self.q(x)), k))
        projection = self.project_out.weight.reshape(channels, self.heads, -1).permute(1, 2, 0)
        mixing = (self.scores(q, k, self.temperature).softmax(-1).transpose(1, 2) @ projection).flatten(0, 1)
        # As a convolution it reads v in the engine's own layout, and takes the residual sum with it.
        return F.conv2d(v, mixing.T[..., None, None], self.project_out.bias)
