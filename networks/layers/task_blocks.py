"""RemoveWeather's and TransWeather's blocks: those that find, carry and mix in the kind of weather (the "task")."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from networks.layers.common import ChannelAttention, ChannelNorm, GatedFeedForward, conv, depthwise

TASK_QUERIES = 48
#: From the names in TransWeather's and RemoveWeather's checkpoints to those of these blocks, and of `ResidualBlock`.
TOKEN_RENAMES = (
    (".conv1.conv2d.", ".conv1."),
    (".conv2.conv2d.", ".conv2."),
    (".attn.sr.", ".attn.shrink."),
    (".mlp.fc1.", ".expand."),
    (".mlp.dwconv.dwconv.", ".spread."),
    (".mlp.fc2.", ".contract."),
)


def to_tokens(x: Tensor) -> Tensor:
    return x.flatten(2).transpose(1, 2)


def to_map(tokens: Tensor, like: Tensor) -> Tensor:
    return tokens.transpose(1, 2).unflatten(2, like.shape[2:])


class Embed(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 2) -> None:
        super().__init__()
        self.proj = conv(inputs, outputs, kernel, stride, bias=True)
        self.norm = ChannelNorm(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.proj(x))


class TokenAttention(nn.Module):
    """Multi-head attention whose queries are learned (equation 5), given (equation 6), or the tokens themselves."""

    def __init__(self, channels: int, heads: int, reduction: int, learned_queries: bool) -> None:
        super().__init__()
        self.heads = heads
        self.task_query = nn.Parameter(torch.randn(1, TASK_QUERIES, channels)) if learned_queries else None
        self.q = nn.Linear(channels, channels)
        self.kv = nn.Linear(channels, 2 * channels)
        self.proj = nn.Linear(channels, channels)
        self.shrink = nn.Conv2d(channels, channels, reduction, reduction) if reduction > 1 else nn.Identity()
        self.norm = ChannelNorm(channels) if reduction > 1 else nn.Identity()

    def forward(self, x: Tensor, queries: Tensor | None) -> Tensor:
        if self.task_query is not None:
            q = F.interpolate(self.q(self.task_query).transpose(1, 2), size=x.shape[2] * x.shape[3]).transpose(1, 2)
        else:
            q = self.q(to_tokens(x if queries is None else queries))
        return to_map(self.attend(q, x), like=x)

    def attend(self, q: Tensor, x: Tensor) -> Tensor:
        k, v = self.kv(to_tokens(self.norm(self.shrink(x)))).chunk(2, dim=-1)
        q, k, v = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in (q, k, v))
        weights = (q * q.shape[-1] ** -0.5 @ k.transpose(-2, -1)).softmax(-1)
        return self.proj((weights @ v).transpose(1, 2).flatten(2))


class TokenBlock(nn.Module):
    def __init__(
        self, channels: int, heads: int, expansion: int, reduction: int = 1, learned_queries: bool = False
    ) -> None:
        super().__init__()
        self.norm1 = ChannelNorm(channels, eps=1e-6)
        self.attn = TokenAttention(channels, heads, reduction, learned_queries)
        self.norm2 = ChannelNorm(channels, eps=1e-6)
        self.expand = nn.Linear(channels, expansion * channels)
        self.spread = depthwise(expansion * channels, bias=True)
        self.contract = nn.Linear(expansion * channels, channels)

    def forward(self, x: Tensor, queries: Tensor | None = None) -> Tensor:
        x = x + self.attn(self.norm1(x), queries)
        hidden = F.gelu(self.spread(to_map(self.expand(to_tokens(self.norm2(x))), like=x)))
        return x + to_map(self.contract(to_tokens(hidden)), like=x)


class TaskIntraPatch(nn.Module):
    """TIPB (section 3.2): the task features of one stage, at half its size."""

    def __init__(self, inputs: int, outputs: int, heads: int, reduction: int) -> None:
        super().__init__()
        self.embed = Embed(inputs, outputs)
        self.block = TokenBlock(outputs, heads, 2, reduction, learned_queries=True)
        self.norm = ChannelNorm(outputs, eps=1e-6)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.block(self.embed(x)))


class TaskFusion(nn.Module):
    """SPFI: the next stage attends to the task features."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.query_norm = ChannelNorm(channels)
        self.task_norm = ChannelNorm(channels)
        self.cross = ChannelAttention(channels, heads=4, bias=True)
        self.gated_norm = ChannelNorm(channels)
        self.gated = GatedFeedForward(channels, bias=True)

    def forward(self, x: Tensor, task: Tensor) -> Tensor:
        x = x + self.cross(self.query_norm(x), self.task_norm(task))
        return x + self.gated(self.gated_norm(x))


class TaskQueries(nn.Module):
    """The task sequence generator's queries: three stages' task features, summed (equation 7) or concatenated."""

    def __init__(self, widths: Sequence[int], summed: bool) -> None:
        super().__init__()
        self.summed = summed
        width, kernels = widths[-1], (7, 5, 3) if summed else (3, 3, 3)
        self.scales = nn.ModuleList(map(conv, widths, [width] * 3, kernels, (4, 2, 1)))
        self.merge = conv(width if summed else 3 * width, width, 3)
        self.embed = Embed(width, width)

    def forward(self, tasks: Sequence[Tensor]) -> Tensor:
        first, second, third = (scale(task) for scale, task in zip(self.scales, tasks, strict=True))
        joined = first + second + third if self.summed else torch.cat([first, second, third], dim=1)
        return self.embed(self.merge(joined))


class MultiScaleFeedForward(nn.Module):
    """MSFF (equation 13). The paper gives no expansion, so this takes the released feed-forward's."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = int(2.66 * channels)
        self.project_in = conv(channels, hidden)
        self.first_3, self.first_5 = depthwise(hidden, 3), depthwise(hidden, 5)
        self.second_3, self.second_5 = depthwise(2 * hidden, 3), depthwise(2 * hidden, 5)
        self.project_out = conv(4 * hidden, channels)

    def forward(self, x: Tensor) -> Tensor:
        x = self.project_in(x)
        p, s = F.relu(self.first_3(x)), F.relu(self.first_5(x))
        p, s = F.relu(self.second_3(torch.cat([p, s], dim=1))), F.relu(self.second_5(torch.cat([s, p], dim=1)))
        return self.project_out(torch.cat([p, s], dim=1))


class AdaptiveMixup(nn.Module):
    """A blend of two maps by one learned share (equation 14)."""

    def __init__(self, start: float) -> None:
        super().__init__()
        self.w = nn.Parameter(torch.tensor([start]))

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        share = self.w.sigmoid()
        return share * a + (1 - share) * b
