"""Histogram attention as it is deployed with its whole sort: the reference's result, with half of its scatters."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from export.forms.map_layers import Filters
from networks.layers.histogram_attention import HistogramAttention, HistogramPaths
from runtime.bundle.choices import Lowering


class ExactAttention(HistogramPaths):
    def __init__(self, source: HistogramAttention, lowering: Lowering) -> None:
        super().__init__(source.temperature)
        self.shuffles_ties = lowering.shuffles_ties
        # Every form keeps v apart from q and k, so that a precision plan names the same layers at every size.
        parts = [4 * source.qkv.in_channels, source.qkv.in_channels]
        self.qk, self.v = map(Filters, source.qkv.weight.split(parts))
        self.qk_dwconv, self.v_dwconv = map(Filters, source.qkv_dwconv.weight.split(parts))
        self.project_out = source.project_out

    def forward(self, x: Tensor) -> Tensor:
        halves = [x.shape[1] // 2, x.shape[1] - x.shape[1] // 2]
        first, second = x.split(halves, dim=1)
        first, source_row = first.sort(dim=2)
        first, source_column = first.sort(dim=3)
        # Both sorts as one permutation of the flat map.
        source_column = source_column.int()
        source = (source_row.int().gather(3, source_column) * x.shape[3] + source_column).flatten(2)

        out = self.project_out(self.mix(torch.cat([first, second], dim=1)).reshape(x.shape))

        first, second = out.split(halves, dim=1)
        flat = first.flatten(2)
        return torch.cat([flat.scatter(2, source, flat).view_as(first), second], dim=1)

    def qk_everywhere(self, x: Tensor) -> list[Tensor]:
        return [part.flatten(2) for part in self.qk_dwconv(self.qk(x)).chunk(4, dim=1)]

    def mix(self, x: Tensor) -> Tensor:
        """From the map with its rows and columns sorted to the product of the two paths, in pixel order."""
        v, order = self._sort(self.v_dwconv(self.v(x)).flatten(2))
        q1, k1, q2, k2 = (part.gather(2, order) for part in self.qk_everywhere(x))
        product = self.path(q1, k1, v, bin_wise=True) * self.path(q2, k2, v, bin_wise=False)
        return product.scatter(2, order, product)

    def _sort(self, v: Tensor) -> tuple[Tensor, Tensor]:
        """Sorts each channel, after any shuffle. Unshuffled, a flat region's ranks follow its rows, and paint bands."""
        if not self.shuffles_ties:
            return v.sort(dim=2)
        visit = torch.tensor(np.random.default_rng(0).permutation(v.shape[2]), dtype=torch.int32, device=v.device)
        v, order = v.index_select(2, visit).sort(dim=2)
        return v, visit.index_select(0, order.flatten()).view(order.shape)
