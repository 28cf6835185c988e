"""Histoformer cut down to a small budget: the starter's network.

A strided stem keeps histogram attention off the full-size map, where plain convolutions find streaks and flakes.
The head predicts a gain and an offset for each pixel, which is the form of the scattering model's inverse.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from networks.base import Network, Shapes, count_children, mentions
from networks.layers.common import Block, GatedFeedForward, ResidualBlock, conv, stack
from networks.layers.histogram_attention import HistogramAttention


@dataclass(frozen=True)
class CompactConfig:
    """One entry a level; the first level is at half the frame's size."""

    widths: tuple[int, ...] = (32, 64, 96, 128)
    conv_depths: tuple[int, ...] = (1, 1, 0, 0)
    histogram_depths: tuple[int, ...] = (0, 1, 1, 2)
    heads: int = 2


class CompactHistoformer(Network):
    name = "compact-histoformer"

    def __init__(self, config: CompactConfig | None = None) -> None:
        super().__init__()
        self.config = config = config or CompactConfig()
        widths = config.widths
        self.side_multiple = 2 ** len(widths)

        def convolutions(width: int, depth: int) -> nn.Module:
            return stack(depth, lambda: ResidualBlock(width, scale=1.0))

        def histogram_blocks(width: int, depth: int) -> nn.Module:
            return stack(
                depth, lambda: Block(width, HistogramAttention(width, config.heads), GatedFeedForward(width, 1.0))
            )

        self.stem = nn.Conv2d(3, widths[0], 4, 2, 1)
        self.down = nn.ModuleList(nn.Conv2d(a, b, 2, 2) for a, b in pairwise(widths))
        self.encoder = nn.ModuleList(map(convolutions, widths, config.conv_depths))
        self.histogram = nn.ModuleList(map(histogram_blocks, widths, config.histogram_depths))
        self.up = nn.ModuleList(conv(b, a, bias=True) for a, b in pairwise(widths))
        self.decoder = nn.ModuleList(map(convolutions, widths[:-1], config.conv_depths))
        self.gain_and_offset = conv(widths[0], 4 * 4, 3, bias=True)
        # Training starts from the identity.
        for parameter in self.gain_and_offset.parameters():
            nn.init.zeros_(parameter)

    @classmethod
    def recognises(cls, keys: Collection[str]) -> bool:
        return mentions(keys, "gain_and_offset.")

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> CompactHistoformer:
        levels = range(count_children(shapes, "down") + 1)
        return cls(
            CompactConfig(
                widths=(shapes["stem.weight"][0], *(shapes[f"down.{i}.weight"][0] for i in levels[:-1])),
                conv_depths=tuple(count_children(shapes, f"encoder.{i}") for i in levels),
                histogram_depths=tuple(count_children(shapes, f"histogram.{i}") for i in levels),
                heads=next((shapes[key][0] for key in shapes if key.endswith(".temperature")), 1),
            )
        )

    def restore(self, image: Tensor) -> Tensor:
        centred = 2 * image - 1
        x, skips = self.histogram[0](self.encoder[0](self.stem(centred))), []
        for level, down in enumerate(self.down, start=1):
            skips.append(x)
            x = self.histogram[level](self.encoder[level](down(x)))
        for level in reversed(range(len(skips))):
            x = self.decoder[level](skips[level] + F.interpolate(self.up[level](x), scale_factor=2, mode="bilinear"))
        gain, offset = F.pixel_shuffle(self.gain_and_offset(x), 2).split([1, 3], dim=1)
        return image + 0.25 * (gain * centred + offset)
