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

#: Computing q and k at one sampled pixel costs as much as at this many pixels of the whole map. The arithmetic is
#: ninefold, but the memory traffic is less.
_COST_ON_A_CPU, _COST_IN_AN_ENGINE = 7, 3
_FINE_ENTRIES = 4096


def _samples_first(values: Tensor, sets: int) -> Tensor:
    """Rearranges [maps, channels, samples x count] as [maps x samples, channels, count]."""
    return values if sets == 1 else values.unflatten(2, (sets, -1)).transpose(1, 2).flatten(0, 1)


class Curves(nn.Module):
    """Makes each channel's table from the results at the samples, and averages the samples' results at the tails."""

    def __init__(self, entries: int) -> None:
        super().__init__()
        self.entries = entries

    def forward(self, v: Tensor, at_samples: Tensor, tails: Tensor, at_tails: Tensor) -> tuple[Tensor, ...]:
        start, stop = tails[..., tails.shape[2] // 2 - 1, None], tails[..., -1:]
        span = (stop - start).clamp(min=1e-12)
        # The mean is taken even of one sample: it makes an engine store the table, not recompute it for each pixel.
        table = tabulate(v, at_samples, start, (self.entries - 1) / span, self.entries).mean(0, keepdim=True)
        # Where nearly all values tie, the two tails can share a pixel. It must get the same result from both.
        is_shared = (tails == start) & (tails == stop)
        fine_table = refine(table, _FINE_ENTRIES)
        at_tails = torch.where(is_shared, table[..., :1], at_tails.mean(0, keepdim=True))
        return start, span, fine_table, at_tails


def _reads_of_bins(heads: int, pixels: int, count: int, length: int) -> Places:
    """For each head's bin, the indices of its values in the sorted sample with the two tails appended.

    First comes the bin's share of the sample. Then come the values at its `length` lowest ranks, and at its `length`
    highest: the tails themselves in the outer bins, and else the nearest of the sample.
    """
    bin_length = -(-pixels // heads)
    steps = np.arange(length)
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
        v_map = self.v_dwconv(self.v(x))
        v = v_map.flatten(2)
        length = min(self.sampling.tail, pixels // self.heads // 2)
        lowest, low_places = v.topk(length, largest=False)
        highest, high_places = v.topk(length)
        tails = torch.cat([lowest, highest], dim=2)
        places = torch.cat([low_places.int(), high_places.int()], dim=2)
        q, k, sample = self._sample(x, v)
        at_samples, at_tails = self._both_paths(q, k, sample, tails, pixels)
        start, span, table, at_tails = self.curves(sample, at_samples, tails, at_tails)
        return self.lookup(v_map, start, span, table).scatter(2, places, at_tails)

    def _both_paths(self, q: Tensor, k: Tensor, v: Tensor, tails: Tensor, pixels: int) -> tuple[Tensor, Tensor]:
        """The product of the two attention paths, at the sorted samples and at the tails.

        `tails` holds the lowest values in ascending order, and then the highest in descending order.
        """
        sets, channels, count = v.shape
        length, heads = tails.shape[2] // 2, self.heads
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

        # Compute q and k only at the samples, or on the whole map where that is cheaper.
        if height * width > self.cost_of_a_sample * rows.size:
            qk = self._qk_at(x, rows, columns)
            places_in_qk = np.arange(places.size).reshape(places.shape)
        else:
            qk = self.qk_dwconv(self.qk(x))
            places_in_qk = places

        # Read all four in one gather: in v's order for the bin-wise path, and dealt out for the frequency-wise one.
        in_order = as_indices(places_in_qk, x).view(1, sets, -1).expand(channels, -1, -1).gather(2, order)
        dealt = in_order
        if self.heads > 1:
            dealt = read_at(in_order, np.arange(in_order.shape[2]).reshape(-1, self.heads).T)
        reads = torch.stack([in_order, dealt]).view(2, 1, channels, -1).expand(-1, 2, -1, -1)
        q, k = qk.view(2, 2, channels, -1).gather(3, reads).unbind(1)
        return _samples_first(q, sets), _samples_first(k, sets), _samples_first(v.view(1, channels, -1), sets)

    def _qk_at(self, x: Tensor, rows: Places, columns: Places) -> Tensor:
        """q and k at these pixels only: one product with the zero-padded 3x3 patch around each."""
        height, width = x.shape[2:]
        down, across = np.divmod(np.arange(9), 3)
        rows, columns = rows.reshape(-1, 1) + down - 1, columns.reshape(-1, 1) + across - 1
        inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        patches = x[0].flatten(1).T.index_select(0, as_indices(inside * (rows * width + columns), x))
        padded = patches * torch.tensor(inside.reshape(-1, 1), dtype=x.dtype, device=x.device)
        return self.qk_of_patch @ padded.view(len(rows), -1).T
