"""The sampled lowering: histogram attention with no long sort.

Sorted v is each channel's quantile function, and the attention only mixes those. So its result is close to a
function of each pixel's own v: a tone curve, which a few small samples estimate. The extremes, where a curve is
least sure and small objects live, are computed at their exact values. docs/lowerings.md has the steps.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from export.forms.exact_attention import ExactAttention
from export.forms.sampling import Places, Sampling, as_indices, read_at
from export.forms.tone_curve import Lookup, refine, tabulate
from networks.layers.histogram_attention import HistogramAttention
from runtime.bundle.choices import Lowering

#: What q and k cost at one sampled pixel, in pixels of the whole map: nine in arithmetic, but less in memory traffic.
_COST_ON_A_CPU, _COST_IN_AN_ENGINE = 7, 3
_FINE_ENTRIES = 4096


def _samples_first(x: Tensor, sets: int) -> Tensor:
    """[maps, channels, samples x count] as [maps x samples, channels, count]."""
    return x if sets == 1 else x.unflatten(2, (sets, -1)).transpose(1, 2).flatten(0, 1)


class Curves(nn.Module):
    """From the results at the samples and the tails to each channel's table, and one result at each tail value."""

    def __init__(self, entries: int) -> None:
        super().__init__()
        self.entries = entries

    def forward(self, v: Tensor, at_samples: Tensor, tails: Tensor, at_tails: Tensor) -> tuple[Tensor, ...]:
        start, stop = tails[..., tails.shape[2] // 2 - 1, None], tails[..., -1:]
        span = (stop - start).clamp(min=1e-12)
        # Even of one sample, the mean makes an engine store the table, and not work it out again for each pixel.
        table = tabulate(v, at_samples, start, (self.entries - 1) / span, self.entries).mean(0, keepdim=True)
        # Where nearly all values tie, the two tails can share a pixel. It must get the same result from both.
        is_shared = (tails == start) & (tails == stop)
        return (
            start,
            span,
            refine(table, _FINE_ENTRIES),
            torch.where(is_shared, table[..., :1], at_tails.mean(0, keepdim=True)),
        )


def _reads_of_bins(heads: int, pixels: int, count: int, length: int) -> Places:
    """Where a bin's values stand in (sorted sample, tails): its share of the sample, then those beside each tail."""
    bin_length, steps = -(-pixels // heads), np.arange(length)
    ranks = bin_length * np.arange(heads)[:, None] + np.r_[steps, bin_length - 1 - steps]
    beside = np.minimum(ranks * count // pixels, count - 1)
    beside[0, :length], beside[-1, length:] = count + steps, count + length + steps
    return np.hstack([np.arange(count).reshape(heads, -1), beside])


class SampledAttention(ExactAttention):
    """Takes a batch of one."""

    def __init__(self, source: HistogramAttention, lowering: Lowering, for_cpu: bool = False) -> None:
        super().__init__(source, lowering)
        self.sampling = sampling = Sampling.of(lowering)
        self.cost_of_a_sample = _COST_ON_A_CPU if for_cpu else _COST_IN_AN_ENGINE
        # Each filter of the 1x1 convolution times its own 3x3 kernel, over (row, column, channel).
        merged = self.qk_dwconv.weight.flatten(1)[:, :, None] * self.qk.weight.flatten(1)[:, None]
        self.qk_of_patch = nn.Parameter(merged.flatten(1), requires_grad=False)
        self.curves, self.lookup = Curves(sampling.table_entries), Lookup()

    def mix(self, x: Tensor) -> Tensor:
        pixels = x.shape[2] * x.shape[3]
        if not self.sampling.samples(pixels, self.heads):
            return super().mix(x)
        v = (v_map := self.v_dwconv(self.v(x))).flatten(2)
        length = min(self.sampling.tail, pixels // self.heads // 2)
        (lowest, low_places), (highest, high_places) = v.topk(length, largest=False), v.topk(length)
        tails, places = torch.cat([lowest, highest], dim=2), torch.cat([low_places.int(), high_places.int()], dim=2)
        q, k, sample = self._sample(x, v)
        at_samples, at_tails = self._both_paths(q, k, sample, tails, pixels)
        start, span, table, at_tails = self.curves(sample, at_samples, tails, at_tails)
        return self.lookup(v_map, start, span, table).scatter(2, places, at_tails)

    def _both_paths(self, q: Tensor, k: Tensor, v: Tensor, tails: Tensor, pixels: int) -> tuple[Tensor, Tensor]:
        """Their product at the sorted samples, and at the tails: the lowest values upwards, the highest downwards."""
        (sets, channels, count), length, heads = v.shape, tails.shape[2] // 2, self.heads
        per_head = channels // heads
        by_bin, by_frequency = self.weights(q, k, bin_wise=True).chunk(2)
        if heads > 1:  # Neighbours in a long sort are all but equal, so the phases collapse into one.
            by_frequency = by_frequency.view(-1, per_head, heads, per_head, heads).sum((2, 4)) / heads

        reads = _reads_of_bins(heads, pixels, count, length)
        bins = read_at(torch.cat([v, tails.expand(sets, -1, -1)], dim=2), reads)
        bin_path = (by_bin @ bins.view(sets * heads, channels, -1)).view_as(bins)
        results = bin_path * (by_frequency @ bins.view(sets * heads, per_head, -1)).view_as(bins)
        places = np.arange(reads.size).reshape(heads, -1)
        of_tails = np.r_[places[0, -2 * length : -length], places[-1, -length:]]
        return results.view(sets, channels, heads, -1)[..., : count // heads].flatten(2), read_at(results, of_tails)

    def _sample(self, x: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """q, k and v at the sampled pixels, as [samples, channels, count], sorted by v.

        The frequency-wise path's q and k follow the bin-wise path's as further samples, dealt out among the heads.
        """
        _, channels, height, width = x.shape
        rows, columns = self.sampling.pixels(height, width, self.heads)
        places, sets = rows * width + columns, len(rows)
        v, order = read_at(v, places).view(channels, sets, -1).sort(dim=2)
        if height * width > self.cost_of_a_sample * rows.size:
            qk, own = self._qk_at(x, rows, columns), np.arange(places.size).reshape(places.shape)
        else:
            qk, own = self.qk_dwconv(self.qk(x)), places
        reads = as_indices(own, x).view(1, sets, -1).expand(channels, -1, -1).gather(2, order)
        dealt = read_at(reads, np.arange(reads.shape[2]).reshape(-1, self.heads).T) if self.heads > 1 else reads
        reads = torch.stack([reads, dealt]).view(2, 1, channels, -1).expand(-1, 2, -1, -1)
        q, k = (_samples_first(part, sets) for part in qk.view(2, 2, channels, -1).gather(3, reads).unbind(1))
        return q, k, _samples_first(v.view(1, channels, -1), sets)

    def _qk_at(self, x: Tensor, rows: Places, columns: Places) -> Tensor:
        height, width = x.shape[2:]
        down, across = np.divmod(np.arange(9), 3)
        rows, columns = rows.reshape(-1, 1) + down - 1, columns.reshape(-1, 1) + across - 1
        inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        patches = x[0].flatten(1).T.index_select(0, as_indices(inside * (rows * width + columns), x))
        padded = patches * torch.tensor(inside.reshape(-1, 1), dtype=x.dtype, device=x.device)
        return self.qk_of_patch @ padded.view(len(rows), -1).T
