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
#: The table is computed with `_ENTRIES` entries, and interpolated to `_FINE_ENTRIES`.
_ENTRIES, _FINE_ENTRIES = 64, 1024
#: The table is made from a grid of this many points a side.
_GRID = 31


def coarse_blocks(network: nn.Module) -> dict[str, HistogramAttention]:
    """The attention blocks that may be coarse, by name: all but the first.

    The first sorts little more than the picture itself, and every later block would amplify its error.
    """
    blocks = [(name, module) for name, module in network.named_modules() if type(module) is HistogramAttention]
    return dict(blocks[1:])


def stride_for(height: int, width: int, growth: float = 1) -> int:
    """The lattice's stride for a map with `growth` times these pixels. 4 would save little more, and spoil lamps."""
    return 2 if growth * height * width >= _LEAST_PIXELS and min(height, width) > 1 else 1


def sort_whole(x: Tensor, spare: Tensor) -> tuple[Tensor, Unsort]:
    """Sorts every column and then every row. Returns the sorted map, and the function that undoes both sorts.

    `spare` is a map of x's shape that is no longer needed. An engine scatters in place, so it can overwrite that one.
    """
    width = x.shape[3]
    surface, source_row = x.sort(dim=2)
    surface, source_column = surface.sort(dim=3)
    # Both sorts as one permutation of the flat map.
    columns = torch.arange(width, dtype=torch.int32, device=x.device)
    source = (source_row.int() * width + columns).gather(3, source_column).flatten(2)
    return surface, lambda result: spare.flatten(2).scatter(2, source, result.flatten(2)).view_as(x)


def _lattice(height: int, width: int, stride: int, offset: int) -> Places:
    """The flat index of one pixel in each cell. The pixels of one lattice column lie in one column of the map.

    The place within a cell is quasi-random: a regular one would alias with the pattern that a pixel shuffle leaves.
    """
    i, j = np.ogrid[: height // stride, : width // stride]
    start = 0.5 + 0.414214 * offset
    rows = (i + (0.754878 * i + 0.569840 * j + start) % 1) * height / i.size
    columns = (j + (0.618034 * j + start) % 1) * width / j.size
    return rows.astype(np.int64) * width + columns.astype(np.int64)


def _grid(height: int, width: int) -> Places:
    """The flat indices of the table's points. They are denser at the sorted map's edges, where its extremes are."""
    steps = (1 - np.cos(np.linspace(0, np.pi, _GRID))) / 2
    rows, columns = (np.unique(np.rint(steps * (side - 1))).astype(np.int64) for side in (height, width))
    return rows[:, None] * width + columns


class SurfaceCurve(nn.Module):
    """Each channel's mean result against its value on the surface, as a table."""

    def forward(self, values: Tensor, results: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        start = values[..., :1]
        # The span stops just short of the highest point, so that rounding does not decide which cells it counts in.
        span = (0.9999 * (values[..., -1:] - start)).clamp(min=1e-12)
        table = tabulate(values, results, start, (_ENTRIES - 1) / span, _ENTRIES)
        return start, span, refine(table, _FINE_ENTRIES)


class CoarseSorts(nn.Module):
    def __init__(self, offset: int = 0) -> None:
        super().__init__()
        self.offset, self.curve, self.lookup = offset, SurfaceCurve(), Lookup()

    def sort(self, x: Tensor, stride: int) -> tuple[Tensor, Unsort]:
        """Approximates `sort_whole` from one pixel in each cell of `stride` by `stride`."""
        size = x.shape[2:]
        lattice = _lattice(x.shape[2], x.shape[3], stride, self.offset)
        picked = read_at(x.flatten(2), lattice).unflatten(2, lattice.shape)
        surface, unsort_lattice = sort_whole(picked, picked)

        def unsort(result: Tensor) -> Tensor:
            pooled = F.avg_pool2d(result, [stride + side % stride for side in size], stride)
            grid = _grid(*lattice.shape)
            values, order = read_at(surface.flatten(2), grid).sort(dim=2)
            curve = self.curve(values, read_at(pooled.flatten(2), grid).gather(2, order))

            def from_table(features: Tensor) -> Tensor:
                # Read through a flat view. On the map itself, an engine would store the table's indices.
                return self.lookup(features.flatten(2)[:, :, None], *curve).view_as(features)

            by_value = from_table(x)
            unexplained = unsort_lattice(pooled) - from_table(picked)
            return by_value + F.interpolate(unexplained, size, mode="bilinear")

        return F.interpolate(surface, size, mode="bilinear"), unsort
