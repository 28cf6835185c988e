"""Histogram attention as it is deployed with its whole sort: the reference's result, with half of its scatters."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from export.forms.map_layers import Filters
from export.forms.row_column_sorts import CoarseSorts, sort_whole, stride_for
from export.passes.limits import TENSOR_LIMIT
from networks.layers.common import Block
from networks.layers.histogram_attention import HistogramAttention, HistogramPaths
from runtime.bundle.choices import Lowering


class SoftmaxPlusOne(nn.Module):
    """exp(S) / (1 + sum exp(S)), written out. For a softmax over a padded row, an engine would store an FP32 copy."""

    def forward(self, scores: Tensor) -> Tensor:
        largest = scores.amax(-1, keepdim=True).clamp(min=0)
        powers = (scores - largest).exp()
        return powers / (powers.sum(-1, keepdim=True) + (-largest).exp())


class ExactAttention(HistogramPaths):
    """Takes a batch of one."""

    def __init__(self, source: HistogramAttention, lowering: Lowering) -> None:
        super().__init__(source.temperature)
        self.shuffles_ties = lowering.shuffles_ties
        self.coarse = CoarseSorts(lowering.sample_offset) if lowering.coarse else None
        # Every form keeps v apart from q and k, so that a precision plan names the same layers at every size.
        parts = [4 * source.qkv.in_channels, source.qkv.in_channels]
        self.qk, self.v = map(Filters, source.qkv.weight.split(parts))
        self.qk_dwconv, self.v_dwconv = map(Filters, source.qkv_dwconv.weight.split(parts))
        self.softmax, self.project_out = SoftmaxPlusOne(), source.project_out

    def forward(self, x: Tensor, norm: nn.Module | None = None) -> Tensor:
        """Applies the block's `norm` too, if given. An engine can then fuse it into each half's first kernel."""
        halves = [x.shape[1] // 2, x.shape[1] - x.shape[1] // 2]
        # Split channels-last. That makes an engine store the halves before the norm's FP32 arithmetic, not after it.
        parts = [part.permute(0, 3, 1, 2) for part in x.permute(0, 2, 3, 1).split(halves, dim=3)]
        first, second = parts if norm is None else norm(x, parts)
        stride = stride_for(x.shape[2], x.shape[3])
        if self.coarse and stride > 1:
            first, unsort = self.coarse.sort(first, stride)
        else:
            first, unsort = sort_whole(first, spare=parts[0])
        out = self.project_out(self.mix(torch.cat([first, second], dim=1)).reshape(x.shape))
        first, second = out.split(halves, dim=1)
        return torch.cat([unsort(first), second], dim=1)

    def mix(self, x: Tensor) -> Tensor:
        """Takes the map with its rows and columns sorted, and gives the product of the two paths in pixel order."""
        v, order = self._sort(self.v_dwconv(self.v(x)).flatten(2))
        # Put both paths' q and k in v's order: in one gather, unless the four are too large for one tensor.
        qk = self.qk_dwconv(self.qk(x))
        pieces = [qk] if qk.numel() < TENSOR_LIMIT else qk.chunk(4, dim=1)
        stacks = [piece.view(-1, *v.shape[1:]) for piece in pieces]
        in_order: list[Tensor] = []
        for stack in stacks:
            in_order += stack.gather(2, order.expand_as(stack)).split(1)
        q1, k1, q2, k2 = in_order
        product = self.path(q1, k1, v, bin_wise=True) * self.path(q2, k2, v, bin_wise=False)
        return product.scatter(2, order, product)

    def weights(self, q: Tensor, k: Tensor, bin_wise: bool) -> Tensor:
        temperature = self.temperature if len(q) == 1 else self.temperature.repeat(len(q), 1, 1)
        return self.softmax(self.scores(self.cut(q, bin_wise), self.cut(k, bin_wise), temperature))

    def cut(self, x: Tensor, bin_wise: bool) -> Tensor:
        """Merges the batch and the heads into one axis. Only then does an engine normalise a row in one kernel."""
        return super().cut(x, bin_wise).flatten(0, 1)

    def _sort(self, v: Tensor) -> tuple[Tensor, Tensor]:
        """Sorts each channel, after a fixed shuffle if one is asked for.

        Without the shuffle, the ranks in a flat region follow its rows, and the attention paints faint bands there.
        """
        if not self.shuffles_ties:
            v, order = v.sort(dim=2)
            return v, order.int()
        visit = torch.tensor(np.random.default_rng(0).permutation(v.shape[2]), dtype=torch.int32, device=v.device)
        v, order = v.index_select(2, visit).sort(dim=2)
        return v, visit.index_select(0, order.int().flatten()).view(order.shape)


class HistogramBlock(Block):
    """A block that hands its first norm to its attention, which applies it."""

    def __init__(self, source: Block) -> None:
        nn.Module.__init__(self)
        for name, child in source.named_children():
            self.add_module(name, child)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(x, self.attention_norm)
        return x + self.feed_forward(self.feed_forward_norm(x))
