"""A function known at sorted sample points, as a table: entry t is the mean of the samples within one cell of t."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

#: A table is refined to this many entries, so that a pixel takes the nearest and needs no arithmetic of its own.
FINE_ENTRIES = 4096
#: Samples are padded to the square of this number, which suits both the binary search and the prefix sums.
_SIDE = 64
#: The padding: beyond every entry, and small enough to subtract without overflow.
_FAR = 1e30


def _count_below(points: Tensor, edges: Tensor) -> Tensor:
    """How many of the sorted points lie below each edge: a binary search, in gathers."""
    padded = F.pad(points, (0, _SIDE**2 - points.shape[-1]), value=_FAR)
    count = (padded[..., _SIDE**2 // 2 - 1, None] < edges).int() * (_SIDE**2 // 2)
    for bit in reversed(range((_SIDE**2).bit_length() - 2)):
        count = torch.where(padded.gather(-1, count + (2**bit - 1)) < edges, count + 2**bit, count)
    return count


def _sums_before(values: Tensor) -> Tensor:
    """An exclusive cumulative sum, in two matrix products: CumSum is a loop in TensorRT before 10.8."""
    earlier = torch.ones(_SIDE, _SIDE, dtype=values.dtype, device=values.device).triu(1)
    runs = F.pad(values, (0, _SIDE**2 - values.shape[-1])).unflatten(-1, (_SIDE, _SIDE))
    return (runs @ earlier + (runs.sum(-1) @ earlier)[..., None]).flatten(-2)


def tabulate(points: Tensor, values: Tensor, entries: int) -> Tensor:
    """`points` are ascending and measured in cells. An entry with no sample near it is interpolated."""
    edges = torch.arange(-1, entries + 1, dtype=points.dtype, device=points.device)
    below = _count_below(points, edges)
    sums = _sums_before(values).gather(-1, below)
    counts = (below[..., 2:] - below[..., :-2]).to(points.dtype)
    # A window, not a point: where many pixels tie, their values differ, and the table must hold their mean.
    means = (sums[..., 2:] - sums[..., :-2]) / counts.clamp(min=1)

    nearest = below[..., 1:-1]
    before = torch.maximum(nearest - 1, nearest.new_tensor(0))
    after = torch.minimum(nearest, nearest.new_tensor(points.shape[-1] - 1))
    start, end = points.gather(-1, before), points.gather(-1, after)
    share = ((edges[1:-1] - start) / (end - start).clamp(min=1)).clamp(0, 1)
    first = values.gather(-1, before)
    return torch.where(counts > 0, means, first + share * (values.gather(-1, after) - first))


def refine(table: Tensor) -> Tensor:
    """[1, channels, entries] to FINE_ENTRIES over the same range, by linear interpolation."""
    return F.interpolate(table[None], (table.shape[1], FINE_ENTRIES), mode="bilinear", align_corners=True)[0]


class Lookup(nn.Module):
    """Reads the entry of its channel's refined table that is nearest to each value."""

    def forward(self, v: Tensor, start: Tensor, span: Tensor, table: Tensor) -> Tensor:
        cell = span / (FINE_ENTRIES - 1)
        index = ((v - (start - cell / 2)) * (1 / cell)).clamp(0, FINE_ENTRIES - 1).int()
        return table.gather(-1, torch.maximum(index, index.new_tensor(0)))  # A NaN must not index outside the table.
