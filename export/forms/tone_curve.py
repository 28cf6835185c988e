"""A function known at sorted sample points, as a table: entry t is the mean of the samples within one cell of t."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _count_below(point: Callable[[Tensor], Tensor], points: int, edges: Tensor) -> Tensor:
    """How many of the sorted points lie below each edge: a binary search, in gathers."""
    count = torch.zeros_like(edges, dtype=torch.int32)
    for bit in reversed(range(points.bit_length())):
        last = torch.minimum(count + (2**bit - 1), count.new_tensor(points - 1))
        count = torch.where(point(last) < edges, last + 1, count)
    return count


def _sums_before(values: Tensor) -> Tensor:
    """An exclusive cumulative sum, in two matrix products: CumSum is a loop in TensorRT before 10.8."""
    side = 8 * (math.isqrt(values.shape[-1]) // 8 + 1)
    earlier = torch.ones(side, side, dtype=values.dtype, device=values.device).triu(1)
    runs = F.pad(values, (0, side**2 - values.shape[-1])).unflatten(-1, (side, side))
    return (runs @ earlier + (runs.sum(-1) @ earlier)[..., None]).flatten(-2)


def tabulate(keys: Tensor, values: Tensor, start: Tensor, scale: Tensor, entries: int) -> Tensor:
    """Tabulates `values` against the ascending `keys`. A key lies at entry (keys - start) x scale.

    An entry with no sample near it is interpolated.
    """

    def point(index: Tensor) -> Tensor:
        return (keys.gather(-1, index) - start) * scale

    edges = torch.arange(-1, entries + 1, dtype=keys.dtype, device=keys.device)
    below = _count_below(point, keys.shape[-1], edges.expand(*keys.shape[:-1], -1))
    sums = _sums_before(values).gather(-1, below)
    counts = (below[..., 2:] - below[..., :-2]).to(keys.dtype)
    # An entry averages a window. Pixels whose keys tie have different values, and the table must hold their mean.
    means = (sums[..., 2:] - sums[..., :-2]) / counts.clamp(min=1)

    nearest = below[..., 1:-1]
    before = torch.maximum(nearest - 1, nearest.new_tensor(0))
    after = torch.minimum(nearest, nearest.new_tensor(keys.shape[-1] - 1))
    first, left, right = values.gather(-1, before), point(before), point(after)
    share = ((edges[1:-1] - left) / (right - left).clamp(min=1)).clamp(0, 1)
    return torch.where(counts > 0, means, first + share * (values.gather(-1, after) - first))


def refine(table: Tensor, entries: int) -> Tensor:
    """Interpolates a table [batch, channels, cells] to more entries, so that a pixel can simply read the nearest."""
    return F.interpolate(table[None], (table.shape[1], entries), mode="bilinear", align_corners=True)[0]


class Lookup(nn.Module):
    """Reads the entry of its channel's refined table that is nearest to each value of a map. The result is flat."""

    def forward(self, v: Tensor, start: Tensor, span: Tensor, table: Tensor) -> Tensor:
        last = table.shape[-1] - 1
        cell = span[..., None] / last
        index = ((v - (start[..., None] - cell / 2)) * (1 / cell)).clamp(0, last).int()
        index = torch.maximum(index, index.new_tensor(0))  # A NaN must not index outside the table.
        return table.gather(-1, index.flatten(2))
