"""The sampled lowering: histogram attention with no long sort.

Sorted v is each channel's quantile function, and the attention only mixes those. So its result is close to a
function of each pixel's own v: a tone curve, which a few small samples estimate. The extremes, where a curve is
least sure and small objects live, are computed at their exact values. docs/lowerings.md has the steps.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from export.exact_attention import ExactAttention
from export.short_sorts import LONGEST_SORT
from export.tone_curve import ENTRIES, Lookup, tabulate
from networks.histogram_attention import HistogramAttention, HistogramPaths

SAMPLES = 4
LONGEST_TAIL = 1024
#: On a smaller map, sampling would sort more than the whole map holds.
SMALLEST_SAMPLED_MAP = SAMPLES * LONGEST_SORT + 1
#: Above this, the samples' 3x3 neighbourhoods cost less than q and k everywhere.
_SMALLEST_SPARSE_MAP = 12 * SAMPLES * LONGEST_SORT


def sample_pixels(height: int, width: int, count: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Rows and columns, each [SAMPLES, count], on a golden-ratio lattice: a regular stride would alias."""
    i = np.arange(SAMPLES * count).reshape(count, SAMPLES).T
    return ((i + 0.5) * height / i.size).astype(np.int64), (0.618034 * i % 1 * width).astype(np.int64)


def _read(flat: Tensor, places: NDArray[np.int64]) -> Tensor:
    return flat.index_select(2, torch.tensor(places.ravel(), dtype=torch.int32, device=flat.device))


class Curves(nn.Module):
    """From the samples and the tails of v to each channel's table and the results at its tails."""

    def forward(
        self, attention: HistogramPaths, samples: Tensor, tails: tuple[Tensor, Tensor], pixels: int
    ) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
        heads = attention.heads
        q1, k1, q2, k2, v = samples.chunk(5, dim=1)
        v, order = v.sort(dim=2)
        q1, k1, q2, k2 = (part.gather(2, order) for part in (q1, k1, q2, k2))
        _, channels, count = v.shape
        per_head = channels // heads

        by_bin = attention.weights(q1, k1, bin_wise=True)
        # Neighbours in a long sort are all but equal, so the phases collapse into one.
        by_frequency = attention.weights(q2, k2, bin_wise=False).reshape(-1, per_head, heads, per_head, heads)
        by_frequency = by_frequency.sum(4).mean(2).reshape(SAMPLES, heads, per_head, per_head)

        def product(bin_weights: Tensor, bins: Tensor, values: Tensor) -> Tensor:
            frequency_path = by_frequency @ values.reshape(-1, heads, per_head, values.shape[2])
            bin_path = bin_weights @ bins.reshape(SAMPLES, heads, channels, -1)
            return bin_path.reshape(SAMPLES, channels, -1) * frequency_path.reshape(SAMPLES, channels, -1)

        tail_results = []
        for highest, tail in zip((False, True), tails, strict=True):
            source = torch.cat([v, tail.expand(SAMPLES, -1, -1)], dim=2)
            bins = _read(source, _tail_reads(highest, heads, pixels, count, tail.shape[2]))
            own_bin = by_bin[:, :, heads - 1 if highest else 0 :: heads]
            tail_results.append(product(own_bin, bins, tail).mean(0, keepdim=True))

        start, stop = (tail[..., -1:] for tail in tails)
        cells_per_unit = (ENTRIES - 1) / (stop - start).clamp(min=1e-12)
        table = tabulate((v - start) * cells_per_unit, product(by_bin, v, v))
        return start, cells_per_unit, table.mean(0, keepdim=True), tail_results


def _tail_reads(highest: bool, heads: int, pixels: int, count: int, length: int) -> NDArray[np.int64]:
    """For each bin, where its values beside a tail stand in (sorted sample, tail). The highest tail runs downwards."""
    bin_length, steps = -(-pixels // heads), np.arange(length)
    ranks = bin_length * np.arange(heads)[:, None] + (bin_length - 1 - steps if highest else steps)
    reads = np.minimum(ranks * count // pixels, count - 1)
    reads[-1 if highest else 0] = count + steps
    return reads


class SampledAttention(ExactAttention):
    """Takes a batch of one."""

    def __init__(self, source: HistogramAttention) -> None:
        super().__init__(source)
        self.curves, self.lookup = Curves(), Lookup()

    def mix(self, x: Tensor) -> Tensor:
        pixels = x.shape[2] * x.shape[3]
        if pixels < SMALLEST_SAMPLED_MAP:
            return super().mix(x)
        v = self.v_dwconv(self.v(x)).flatten(2)
        length = min(LONGEST_TAIL, pixels // self.heads // 2)
        (lowest, low_places), (highest, high_places) = v.topk(length, largest=False), v.topk(length)
        samples = self._sample(x, v)
        start, cells_per_unit, table, (at_lowest, at_highest) = self.curves(self, samples, (lowest, highest), pixels)
        # Two scatters, since the tails can overlap where all values tie, and one would then race with itself.
        mixed = self.lookup(v, start, cells_per_unit, table)
        return mixed.scatter(2, low_places, at_lowest).scatter(2, high_places, at_highest)

    def _sample(self, x: Tensor, v: Tensor) -> Tensor:
        """q1, k1, q2, k2 and v at the sampled pixels: [SAMPLES, 5 channels, count]."""
        _, channels, height, width = x.shape
        rows, columns = sample_pixels(height, width, LONGEST_SORT - LONGEST_SORT % self.heads)
        places = rows * width + columns
        if height * width < _SMALLEST_SPARSE_MAP:
            qk = _read(self.qk_dwconv(self.qk(x)).flatten(2), places)
        else:
            around = np.arange(3)
            neighbours = (rows.reshape(-1, 1) + around[:, None, None]) * (width + 2) + columns.reshape(-1, 1) + around
            patches = _read(F.pad(x, (1, 1, 1, 1)).flatten(2), neighbours).unflatten(2, (3, -1))
            qk = self.qk_dwconv(self.qk(patches), patches=True).flatten(2)
        return torch.cat([qk, _read(v, places)], dim=1).reshape(5 * channels, SAMPLES, -1).transpose(0, 1)


def is_sampled(model: ir.Model) -> bool:
    """Whether any block of an exported graph was large enough to be sampled."""
    return any(".curves/" in (node.name or "") for node in model.graph)
