"""Histogram attention's row and column sorts: of every pixel, or of a coarse lattice of them.

Sorted along both axes, a map is a smooth surface, which a few of its pixels estimate. What a pixel gets back from it
is mostly a function of its own value, and the rest varies slowly. docs/lowerings.md has the steps.
"""

from __future__ import annotations

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from export.forms.sampling import Places, read_at
from export.forms.tone_curve import Lookup, refine, tabulate
from networks.layers.histogram_attention import HistogramAttention, Unsort

#: On a smaller map the table costs an engine more traffic than the sorts save.
_LEAST_PIXELS = 14_000
#: The table has this many entries, and is refined to this many. It is made from a grid of this many points a side.
_ENTRIES, _FINE_ENTRIES, _GRID = 64, 1024, 31


def coarse_blocks(network: nn.Module) -> dict[str, HistogramAttention]:
    """By name, all but the first: it sorts little more than the picture, and all that follows grows its error."""
    return dict([(name, x) for name, x in network.named_modules() if type(x) is HistogramAttention][1:])


def stride_for(height: int, width: int, growth: float = 1) -> int:
    """For a map with `growth` times these pixels. A stride of 4 saves little more, and errs on lamps."""
    return 2 if growth * height * width >= _LEAST_PIXELS and min(height, width) > 1 else 1


def sort_whole(x: Tensor, spare: Tensor) -> tuple[Tensor, Unsort]:
    """A scatter works in place, so it overwrites `spare`: a map like x that is no longer needed."""
    width = x.shape[3]
    surface, source_row = x.sort(dim=2)
    surface, source_column = surface.sort(dim=3)
    # Both sorts as one permutation of the flat map.
    columns = torch.arange(width, dtype=torch.int32, device=x.device)
    source = (source_row.int() * width + columns).gather(3, source_column).flatten(2)
    return surface, lambda result: spare.flatten(2).scatter(2, source, result.flatten(2)).view_as(x)


def _lattice(height: int, width: int, stride: int, offset: int) -> Places:
    """One pixel of each cell, with whole columns kept. Its place in the cell follows no period, as patterns do."""
    i, j = np.ogrid[: height // stride, : width // stride]
    start = 0.5 + 0.414214 * offset
    rows = (i + (0.754878 * i + 0.569840 * j + start) % 1) * height / i.size
    columns = (j + (0.618034 * j + start) % 1) * width / j.size
    return rows.astype(np.int64) * width + columns.astype(np.int64)


def _grid(height: int, width: int) -> Places:
    """Denser towards the edges of the sorted map, where its extremes are."""
    steps = (1 - np.cos(np.linspace(0, np.pi, _GRID))) / 2
    rows, columns = (np.unique(np.rint(steps * (side - 1))).astype(np.int64) for side in (height, width))
    return rows[:, None] * width + columns


class SurfaceCurve(nn.Module):
    """Each channel's mean result against its value on the surface, as a table."""

    def forward(self, values: Tensor, results: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        start = values[..., :1]
        # A hair short, so that rounding does not decide which cells the highest point counts in.
        span = (0.9999 * (values[..., -1:] - start)).clamp(min=1e-12)
        return start, span, refine(tabulate(values, results, start, (_ENTRIES - 1) / span, _ENTRIES), _FINE_ENTRIES)


class CoarseSorts(nn.Module):
    def __init__(self, offset: int = 0) -> None:
        super().__init__()
        self.offset, self.curve, self.lookup = offset, SurfaceCurve(), Lookup()

    def sort(self, x: Tensor, stride: int) -> tuple[Tensor, Unsort]:
        size, lattice = x.shape[2:], _lattice(x.shape[2], x.shape[3], stride, self.offset)
        picked = read_at(x.flatten(2), lattice).unflatten(2, lattice.shape)
        surface, unsort_lattice = sort_whole(picked, picked)

        def unsort(result: Tensor) -> Tensor:
            pooled = F.avg_pool2d(result, [stride + side % stride for side in size], stride)
            grid = _grid(*lattice.shape)
            values, order = read_at(surface.flatten(2), grid).sort(dim=2)
            curve = self.curve(values, read_at(pooled.flatten(2), grid).gather(2, order))

            def explained(x: Tensor) -> Tensor:
                """From a flat view, or an engine would store the table's indices."""
                return self.lookup(x.flatten(2)[:, :, None], *curve).view_as(x)

            return explained(x) + F.interpolate(unsort_lattice(pooled) - explained(picked), size, mode="bilinear")

        return F.interpolate(surface, size, mode="bilinear"), unsort
