"""The sampled lowering: histogram attention with no long sort.

Sorted v is each channel's quantile function, and the attention only mixes those. So its result is close to a
function of each pixel's own v: a tone curve, which a few small samples estimate. The extremes, where a curve is
least sure and small objects live, are computed at their exact values. docs/lowerings.md has the steps.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from export.forms.exact_attention import ExactAttention
from export.forms.sampling import Places, Sampling
from export.forms.tone_curve import Lookup, refine, tabulate
from networks.layers.histogram_attention import HistogramAttention, HistogramPaths
from runtime.bundle.choices import Lowering

#: What q and k cost at one sampled pixel, in pixels of the whole map: nine in arithmetic, but less in memory traffic.
_COST_OF_A_SAMPLE = 7


def _indices(places: Places, like: Tensor) -> Tensor:
    return torch.tensor(places.ravel(), dtype=torch.int32, device=like.device)


def _read(flat: Tensor, places: Places) -> Tensor:
    return flat.index_select(2, _indices(places, flat))


class Curves(nn.Module):
    """From the samples and the tails of v to each channel's table and the results at its tails."""

    def __init__(self, entries: int) -> None:
        super().__init__()
        self.entries = entries

    def forward(
        self, attention: HistogramPaths, qk: Sequence[Tensor], v: Tensor, tails: tuple[Tensor, Tensor], pixels: int
    ) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
        """q1, k1, q2, k2 and v are each [samples, channels, count], in the order of sorted v."""
        heads, (q1, k1, q2, k2) = attention.heads, qk
        sets, channels, count = v.shape
        per_head = channels // heads

        by_bin = attention.weights(q1, k1, bin_wise=True).to(v.dtype)
        # Neighbours in a long sort are all but equal, so the phases collapse into one.
        by_frequency = (
            attention.weights(q2, k2, bin_wise=False).to(v.dtype).reshape(-1, per_head, heads, per_head, heads)
        )
        by_frequency = by_frequency.sum(4).mean(2).reshape(sets, heads, per_head, per_head)

        def product(bin_weights: Tensor, bins: Tensor, values: Tensor) -> Tensor:
            frequency_path = by_frequency @ values.reshape(-1, heads, per_head, values.shape[2])
            bin_path = bin_weights @ bins.reshape(sets, heads, channels, -1)
            return bin_path.reshape(sets, channels, -1) * frequency_path.reshape(sets, channels, -1)

        tail_results = []
        for highest, tail in zip((False, True), tails, strict=True):
            source = torch.cat([v, tail.expand(sets, -1, -1)], dim=2)
            bins = _read(source, _tail_reads(highest, heads, pixels, count, tail.shape[2]))
            own_bin = by_bin[:, :, heads - 1 if highest else 0 :: heads]
            tail_results.append(product(own_bin, bins, tail).mean(0, keepdim=True))

        start, stop = (tail[..., -1:] for tail in tails)
        span = (stop - start).clamp(min=1e-12)
        table = tabulate((v - start) * ((self.entries - 1) / span), product(by_bin, v, v), self.entries)
        return start, span, refine(table.mean(0, keepdim=True)), tail_results


def _tail_reads(highest: bool, heads: int, pixels: int, count: int, length: int) -> Places:
    """For each bin, where its values beside a tail stand in (sorted sample, tail). The highest tail runs downwards."""
    bin_length, steps = -(-pixels // heads), np.arange(length)
    ranks = bin_length * np.arange(heads)[:, None] + (bin_length - 1 - steps if highest else steps)
    reads = np.minimum(ranks * count // pixels, count - 1)
    reads[-1 if highest else 0] = count + steps
    return reads


class SampledAttention(ExactAttention):
    """Takes a batch of one."""

    def __init__(self, source: HistogramAttention, lowering: Lowering) -> None:
        super().__init__(source, lowering)
        self.sampling = sampling = Sampling.of(lowering)
        # Each filter of the 1x1 convolution times its own 3x3 kernel, over (row, column, channel).
        merged = self.qk_dwconv.weight.flatten(1)[:, :, None] * self.qk.weight.flatten(1)[:, None]
        self.qk_of_patch = nn.Parameter(merged.flatten(1), requires_grad=False)
        self.curves, self.lookup = Curves(sampling.table_entries), Lookup()

    def mix(self, x: Tensor) -> Tensor:
        pixels = x.shape[2] * x.shape[3]
        if not self.sampling.samples(pixels, self.heads):
            return super().mix(x)
        v = self.v_dwconv(self.v(x)).flatten(2)
        length = min(self.sampling.tail, pixels // self.heads // 2)
        (lowest, low_places), (highest, high_places) = v.topk(length, largest=False), v.topk(length)
        qk, sample = self._sample(x, v)
        start, span, table, (at_lowest, at_highest) = self.curves(self, qk, sample, (lowest, highest), pixels)
        # Two scatters, since the tails can overlap where all values tie, and one would then race with itself.
        return self.lookup(v, start, span, table).scatter(2, low_places, at_lowest).scatter(2, high_places, at_highest)

    def _sample(self, x: Tensor, v: Tensor) -> tuple[list[Tensor], Tensor]:
        """q1, k1, q2 and k2, and v, at the sampled pixels: each [samples, channels, count], sorted by v."""
        _, channels, height, width = x.shape
        rows, columns = self.sampling.pixels(height, width, self.heads)
        places, (sets, count) = rows * width + columns, rows.shape
        v, order = _read(v, places).reshape(channels, sets, count).sort(dim=2)
        if height * width > _COST_OF_A_SAMPLE * rows.size:
            at_samples = self._qk_at(x, rows, columns).reshape(4, channels, sets, count)
            qk = [part.gather(2, order) for part in at_samples.unbind()]
        else:
            of_sample = _indices(places, x).view(1, sets, count).expand(channels, -1, -1)
            in_order = of_sample.gather(2, order).view(1, channels, -1)
            qk = [part.gather(2, in_order).view(order.shape) for part in self.qk_everywhere(x)]
        return [part.transpose(0, 1) for part in qk], v.transpose(0, 1)

    def _qk_at(self, x: Tensor, rows: Places, columns: Places) -> Tensor:
        height, width = x.shape[2:]
        down, across = np.divmod(np.arange(9), 3)
        rows, columns = rows.reshape(-1, 1) + down - 1, columns.reshape(-1, 1) + across - 1
        inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        patches = x[0].flatten(1).T.index_select(0, _indices(inside * (rows * width + columns), x))
        padded = patches * torch.tensor(inside.reshape(-1, 1), dtype=x.dtype, device=x.device)
        return self.qk_of_patch @ padded.view(len(rows), -1).T
