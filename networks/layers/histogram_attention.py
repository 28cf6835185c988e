"""Dynamic-range histogram self-attention (Sun et al., ECCV 2024; equations 10 to 12 of the multi-weather paper)."""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from networks.layers.common import CosineScores, conv, depthwise

#: Takes a result on the sorted map back to the pixels that it came from.
Unsort = Callable[[Tensor], Tensor]


def unsort(values: Tensor, order: Tensor, dim: int) -> Tensor:
    return torch.zeros_like(values).scatter(dim, order, values)


class HistogramPaths(nn.Module):
    """The attention proper, on q, k and v that are already in the order of sorted v."""

    def __init__(self, temperature: nn.Parameter) -> None:
        super().__init__()
        self.heads, self.temperature = len(temperature), temperature
        self.scores = CosineScores()

    def path(self, q: Tensor, k: Tensor, v: Tensor, bin_wise: bool) -> Tensor:
        """One of the two attentions, bin-wise or frequency-wise. It takes and gives [batch, channels, pixels]."""
        rows = self.weights(q, k, bin_wise) @ self.cut(v, bin_wise)
        rows = rows.reshape(*v.shape[:2], self.heads, -1)
        return (rows if bin_wise else rows.transpose(2, 3)).flatten(2)[..., : v.shape[2]]

    def weights(self, q: Tensor, k: Tensor, bin_wise: bool) -> Tensor:
        """exp(S) / (1 + sum exp(S)), as a softmax over the scores and one zero."""
        scores = self.scores(self.cut(q, bin_wise), self.cut(k, bin_wise), self.temperature)
        return F.pad(scores, (0, 1)).softmax(-1)[..., :-1]

    def cut(self, x: Tensor, bin_wise: bool) -> Tensor:
        """Cuts each channel into as many rows as heads: in runs (bin-wise), or interleaved (frequency-wise)."""
        batch, channels, pixels = x.shape
        if pixels % self.heads:
            x = F.pad(x, (0, -pixels % self.heads))
        x = x.unflatten(2, (self.heads, -1)) if bin_wise else x.unflatten(2, (-1, self.heads)).transpose(2, 3)
        return x.reshape(batch, self.heads, channels, -1)


class HistogramAttention(HistogramPaths):
    def __init__(self, channels: int, heads: int) -> None:
        if channels % heads:
            raise ValueError(f"{heads} heads do not divide {channels} channels")
        super().__init__(nn.Parameter(torch.ones(heads, 1, 1)))
        self.qkv = conv(channels, 5 * channels)
        self.qkv_dwconv = depthwise(5 * channels)
        self.project_out = conv(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        half = x.shape[1] // 2
        ordered, put_back = self.sort_rows_and_columns(x[:, :half])
        qkv = self.qkv_dwconv(self.qkv(torch.cat([ordered, x[:, half:]], dim=1)))
        out = self.project_out(self.attend(qkv.flatten(2)).reshape(x.shape))
        return torch.cat([put_back(out[:, :half]), out[:, half:]], dim=1)

    def sort_rows_and_columns(self, x: Tensor) -> tuple[Tensor, Unsort]:
        ordered, column_order = x.sort(dim=2)
        ordered, row_order = ordered.sort(dim=3)
        return ordered, lambda result: unsort(unsort(result, row_order, 3), column_order, 2)

    def attend(self, qkv: Tensor) -> Tensor:
        """[batch, 5 channels, pixels] to [batch, channels, pixels]: both paths over the pixels sorted by v."""
        *queries_and_keys, v = qkv.contiguous().chunk(5, dim=1)
        v, order = v.sort(dim=2)
        q1, k1, q2, k2 = (part.gather(2, order) for part in queries_and_keys)
        by_bin = self.path(q1, k1, v, bin_wise=True)
        by_frequency = self.path(q2, k2, v, bin_wise=False)
        return unsort(by_bin, order, 2) * unsort(by_frequency, order, 2)
