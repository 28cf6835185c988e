"""The fast forms of DehazeFormer's blocks."""

from __future__ import annotations

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from export.forms.map_layers import Filters
from networks.architectures.dehazeformer import WINDOW, DehazeBlock, MapNorm, SelectiveFusion

#: TensorRT's fused attention takes heads whose width is a multiple of this.
_HEAD_MULTIPLE = 8


class OnePassMapNorm(MapNorm):
    """The map's variance is its pixels' mean variance plus the variance of their means, so one pass finds it."""

    def __init__(self, source: MapNorm) -> None:
        nn.Module.__init__(self)
        self.weight, self.bias, self.meta1, self.meta2 = source.weight, source.bias, source.meta1, source.meta2

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        means = x.mean(1, keepdim=True)
        mean = means.mean((2, 3), keepdim=True)
        within, between = x - means, means - mean
        variances = (within * within).mean(1, keepdim=True) + between * between
        deviation = (variances.mean((2, 3), keepdim=True) + 1e-5).sqrt()
        # Normalise a flat view. On the map itself, an engine would keep the first pass's FP32 copy for this one.
        normal = (x.flatten(2) - mean[..., 0]) * (self.weight / deviation)[..., 0] + self.bias[..., 0]
        return normal.view_as(x), self.meta1(deviation), self.meta2(mean)


class WindowBlock(nn.Module):
    """Cuts the map into windows before q and k are made, in the order that TensorRT's fused attention reads.

    Takes a batch of one.
    """

    def __init__(self, source: DehazeBlock) -> None:
        super().__init__()
        windows = source.windows
        assert windows is not None
        self.norm, self.v, self.dwconv = source.norm, source.v, source.dwconv
        self.project_out, self.feed_forward = source.project_out, source.feed_forward
        self.heads, self.shift = windows.heads, windows.shift
        self.head_width = source.v.in_channels // self.heads
        self.zeros = -self.head_width % _HEAD_MULTIPLE

        def padded(layer: nn.Conv2d, *scales: float) -> Filters:
            """The layer with each head padded by zero channels. It gives one map for each scale, times that scale."""
            assert layer.bias is not None
            weights = torch.cat([layer.weight.flatten(1), layer.bias[:, None]], dim=1)
            heads = weights.view(len(scales), self.heads, self.head_width, -1)
            heads = heads * weights.new_tensor(scales).view(-1, 1, 1, 1)
            weights = F.pad(heads, (0, 0, 0, self.zeros)).flatten(0, 2)
            return Filters(weights[:, :-1, None, None].contiguous(), weights[:, -1].contiguous())

        # v is computed a second time, from the windows. That costs no more than cutting the first v into windows,
        # and leaves the first with only one reader.
        self.qk, self.window_v = padded(source.qk, self.head_width**-0.5, 1), padded(source.v, 1)
        bias = windows.meta(windows.relative_positions).permute(2, 0, 1)
        self.position_bias = nn.Parameter(bias[None].detach().contiguous(), requires_grad=False)

    def forward(self, x: Tensor) -> Tensor:
        normal, gain, offset = self.norm(x)
        x = x + (self.project_out(self.dwconv(self.v(normal)) + self._attend(normal)) * gain + offset)
        return x + self.feed_forward(x)

    def _attend(self, normal: Tensor) -> Tensor:
        _, channels, height, width = normal.shape
        shift, heads = self.shift, self.heads

        def read(pixels: Tensor, places: np.ndarray) -> Tensor:
            return pixels.index_select(0, torch.tensor(places.ravel(), dtype=torch.int32, device=pixels.device))

        def by_window_and_head(part: Tensor) -> Tensor:
            return part.permute(0, 2, 3, 1).reshape(WINDOW**2, -1, self.head_width + self.zeros).transpose(0, 1)

        # One gather by `sources` pads, shifts and cuts the map into windows. One by `returns` undoes all that.
        padding = [(shift, -(side + shift) % WINDOW) for side in (height, width)]
        padded = np.pad(np.arange(height * width).reshape(height, width), padding, mode="reflect")
        cut = np.arange(padded.size).reshape(-1, WINDOW, padded.shape[1] // WINDOW, WINDOW).transpose(1, 3, 0, 2)
        sources = padded.ravel()[cut]
        returns = cut.argsort(axis=None).reshape(padded.shape)[shift : shift + height, shift : shift + width]

        # A map with a row for each place in a window, and a column for each window.
        windows = read(normal.permute(0, 2, 3, 1).reshape(-1, channels), sources)
        windows = windows.view(1, WINDOW**2, -1, channels).permute(0, 3, 1, 2)
        q, k = self.qk(windows).chunk(2, dim=1)
        v = self.window_v(windows)
        q, k, v = map(by_window_and_head, (q, k, v))
        scores = (q @ k.transpose(1, 2)).unflatten(0, (-1, heads)) + self.position_bias
        mixed = (scores.flatten(0, 1).softmax(-1) @ v).transpose(0, 1)
        pixels = read(mixed.reshape(-1, heads, mixed.shape[2]), returns)[..., : self.head_width]
        return pixels.reshape(1, height, width, channels).permute(0, 3, 1, 2)


class MergedFusion(nn.Module):
    """SelectiveFusion with its residual sum merged into the weights of the two maps, so that x is read only once."""

    def __init__(self, source: SelectiveFusion) -> None:
        super().__init__()
        self.mlp = source.mlp

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        scores = self.mlp((x + skip).mean(dim=(2, 3), keepdim=True))
        own, skipped = scores.unflatten(1, (2, -1)).softmax(1).unbind(1)
        return (1 + own) * x + skipped * skip
