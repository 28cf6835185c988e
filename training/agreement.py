"""Training a network to give the same result in the coarse lowering as it does in PyTorch."""

from __future__ import annotations

import torch.nn.functional as F
from torch import Tensor, nn

from export.forms.row_column_sorts import CoarseSorts, coarse_blocks, stride_for
from export.sources.wrapper import copy_of
from networks.layers.histogram_attention import HistogramAttention, Unsort
from training.losses import rmse

#: The loss includes the mean error of this many worst pixels, which is about as many as a few lamps have.
_WORST_PIXELS = 32


class _CoarseAttention(HistogramAttention):
    """Histogram attention with the coarse sorts. Unlike the deployed form, it shares its weights and takes a batch."""

    def __init__(self, source: HistogramAttention) -> None:
        super().__init__(source.qkv.in_channels, source.heads)
        self.temperature, self.qkv, self.qkv_dwconv = source.temperature, source.qkv, source.qkv_dwconv
        self.project_out, self.coarse = source.project_out, CoarseSorts()
        #: How many times larger its map is in a deployed frame than in this batch.
        self.growth = 1.0

    def sort_rows_and_columns(self, x: Tensor) -> tuple[Tensor, Unsort]:
        stride = stride_for(x.shape[2], x.shape[3], self.growth)
        return self.coarse.sort(x, stride) if stride > 1 else super().sort_rows_and_columns(x)


class WithCoarseTwin(nn.Module):
    """Gives the network's result, and that of its coarse lowering as deployed on a frame of `pixels` pixels."""

    def __init__(self, network: nn.Module, pixels: int) -> None:
        super().__init__()
        self.network, self.pixels = network, pixels
        self.twin = copy_of(network, shared=(*network.parameters(), *network.buffers()))
        self.blocks = {name: _CoarseAttention(block) for name, block in coarse_blocks(self.twin).items()}
        for name, block in self.blocks.items():
            self.twin.set_submodule(name, block)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        for block in self.blocks.values():
            block.growth = self.pixels / (image.shape[2] * image.shape[3])
        return self.network(image), self.twin(image)


def disagreement(restored: Tensor, coarse: Tensor) -> Tensor:
    """How far apart the two results are, much as the gate measures it: overall, in 8x8 means, and at the worst."""
    restored, coarse = restored.clamp(0, 1), coarse.clamp(0, 1)
    worst = (restored - coarse).abs().mean(1).flatten(1).topk(_WORST_PIXELS).values.mean()
    overall = rmse(restored, coarse, 1e-6)
    pooled = rmse(F.avg_pool2d(restored, 8), F.avg_pool2d(coarse, 8), 1e-6)
    return overall + pooled + 0.1 * worst
