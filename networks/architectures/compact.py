"""Histoformer cut down to a small budget: the students of distillation, and each of the starter's stages.

A strided stem keeps histogram attention off the full-size map, where plain convolutions find streaks and flakes.
The head predicts a gain and an offset for each pixel, which is the form of the scattering model's inverse.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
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

    def __init__(self, config: CompactConfig | None = None, outputs: int = 4 * 4) -> None:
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
        self.down = nn.ModuleList(nn.Conv2d(narrow, wide, 2, 2) for narrow, wide in pairwise(widths))
        self.encoder = nn.ModuleList(map(convolutions, widths, config.conv_depths))
        self.histogram = nn.ModuleList(map(histogram_blocks, widths, config.histogram_depths))
        self.up = nn.ModuleList(conv(wide, narrow, bias=True) for narrow, wide in pairwise(widths))
        self.decoder = nn.ModuleList(map(convolutions, widths[:-1], config.conv_depths))
        self.gain_and_offset = conv(widths[0], outputs, 3, bias=True)
        # Training starts from the identity.
        for parameter in self.gain_and_offset.parameters():
            nn.init.zeros_(parameter)

    @classmethod
    def recognises(cls, keys: Collection[str]) -> bool:
        return mentions(keys, "gain_and_offset.") and not mentions(keys, "odds.")  # A stage is no network by itself.

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> CompactHistoformer:
        return cls(read_compact_config(shapes))

    def descend(self, centred: Tensor) -> list[Tensor]:
        """Encodes an image in [-1, 1], and gives each level's map, the finest first."""
        maps = [self.histogram[0](self.encoder[0](self.stem(centred)))]
        for level, down in enumerate(self.down, start=1):
            maps.append(self.histogram[level](self.encoder[level](down(maps[-1]))))
        return maps

    def ascend(self, maps: Sequence[Tensor]) -> Tensor:
        """Decodes the levels' maps into gains and offsets, at half the frame's size."""
        *skips, x = maps
        for level in reversed(range(len(skips))):
            x = self.decoder[level](skips[level] + F.interpolate(self.up[level](x), scale_factor=2, mode="bilinear"))
        return self.gain_and_offset(x)

    def restore(self, image: Tensor) -> Tensor:
        centred = 2 * image - 1
        return corrected(image, centred, F.pixel_shuffle(self.ascend(self.descend(centred)), 2))


def corrected(image: Tensor, centred: Tensor, gain_and_offset: Tensor) -> Tensor:
    gain, offset = gain_and_offset.split([1, 3], dim=1)
    return image + 0.25 * (gain * centred + offset)


def read_compact_config(shapes: Shapes, prefix: str = "") -> CompactConfig:
    levels = range(count_children(shapes, f"{prefix}down") + 1)
    temperatures = (key for key in shapes if key.startswith(prefix) and key.endswith(".temperature"))
    return CompactConfig(
        widths=(shapes[f"{prefix}stem.weight"][0], *(shapes[f"{prefix}down.{i}.weight"][0] for i in levels[:-1])),
        conv_depths=tuple(count_children(shapes, f"{prefix}encoder.{i}") for i in levels),
        histogram_depths=tuple(count_children(shapes, f"{prefix}histogram.{i}") for i in levels),
        heads=next((shapes[key][0] for key in temperatures), 1),
    )
