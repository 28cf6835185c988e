"""The fast forms of the feed-forward blocks.

Histoformer's needs no shuffle, since unshuffle(conv(shuffle(x))) is a convolution of x itself.
Each channel of the shuffled map is four of x's, one for each place in a 2x2 cell. A 3x3 kernel with dilation 2 stays
within one of the four, and a 5x5 kernel becomes a 3x3 one between all four.
"""

from __future__ import annotations

from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from export.forms.map_layers import Filters
from networks.architectures.histoformer import DualScaleFeedForward
from networks.layers.common import GatedFeedForward


def _between_phases(kernels: Tensor) -> Tensor:
    """Turns 5x5 kernels [channels, 1, 5, 5] of the shuffled map into 3x3 ones [4 channels, 4, 3, 3] of x."""
    padded = F.pad(kernels[:, 0], (1, 1, 1, 1))
    merged = kernels.new_zeros(len(kernels), 2, 2, 2, 2, 3, 3)
    for to_row, to_column, row, column in product(range(2), repeat=4):
        top, left = 1 + row - to_row, 1 + column - to_column
        merged[:, to_row, to_column, row, column] = padded[:, top : top + 5 : 2, left : left + 5 : 2]
    return merged.view(-1, 4, 3, 3)


class _Mish(nn.Module):
    """x tanh(softplus(x)) from one sigmoid, in place of an exponential, a logarithm and a tanh."""

    def forward(self, x: Tensor) -> Tensor:
        p = x.sigmoid()
        t = p * (2 - p)
        return x * (t / (2 - t))


class UnshuffledFeedForward(nn.Module):
    def __init__(self, source: DualScaleFeedForward) -> None:
        super().__init__()
        self.project_in, self.project_out, self.mish = source.project_in, source.project_out, _Mish()
        self.dwconv_5 = Filters(_between_phases(source.dwconv_5.weight.detach()))
        self.dwconv_dilated = Filters(source.dwconv_dilated.weight.repeat_interleave(4, dim=0))

    def forward(self, x: Tensor) -> Tensor:
        value, gate = self.project_in(x).chunk(2, dim=1)
        return self.project_out(self.mish(self.dwconv_dilated(gate)) * self.dwconv_5(value))


class PaddedFeedForward(GatedFeedForward):
    """Pads the hidden channels with zeros to a multiple of 16, for tensor cores, unless that adds more than 15%."""

    def __init__(self, source: GatedFeedForward) -> None:
        nn.Module.__init__(self)
        hidden = source.project_out.in_channels
        extra = -hidden % 16
        if extra > 0.15 * hidden:
            extra = 0

        def padded(tensor: Tensor, axis: int, parts: int) -> Tensor:
            zeros = torch.zeros_like(tensor.narrow(axis, 0, extra))
            pieces = []
            for part in tensor.chunk(parts, axis):
                pieces += [part, zeros]
            return torch.cat(pieces, axis)

        def with_more_outputs(layer: nn.Conv2d) -> Any:
            return Filters(padded(layer.weight, 0, 2), None if layer.bias is None else padded(layer.bias, 0, 2))

        def with_more_inputs(layer: nn.Conv2d) -> Any:
            return Filters(padded(layer.weight, 1, 1), layer.bias)

        self.project_in, self.dwconv = with_more_outputs(source.project_in), with_more_outputs(source.dwconv)
        self.project_out = with_more_inputs(source.project_out)
