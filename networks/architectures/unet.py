"""The four-level U-Net that Histoformer and the local-global dehazer share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from networks.base import Network, Shapes, count_children
from networks.layers.common import conv, stack


@dataclass(frozen=True)
class UNetConfig:
    width: int
    depths: tuple[int, ...]
    heads: tuple[int, ...] = (1, 2, 4, 8)
    refinement: int = 4


def read_unet_settings(shapes: Shapes) -> dict[str, Any]:
    return {
        "width": shapes["embed.weight"][0],
        "depths": tuple(count_children(shapes, f"encoder.{level}") for level in range(4)),
        "heads": tuple(shapes[f"encoder.{level}.0.attention.temperature"][0] for level in range(4)),
        "refinement": count_children(shapes, "refinement"),
    }


class UNet(Network):
    """After each step down, a side branch's map of the same size is appended and fused by a 1x1 convolution."""

    side_multiple = 8

    def __init__(self, config: UNetConfig, block: Callable[[int, int], nn.Module], side_widths: Sequence[int]) -> None:
        super().__init__()
        self.config = config
        widths = [config.width << level for level in range(4)]
        # The top level's skip is concatenated and never reduced, so that level is twice as wide.
        decoder_widths = [2 * widths[0], widths[1], widths[2]]

        def blocks(width: int, level: int, depth: int) -> nn.Module:
            return stack(depth, lambda: block(width, config.heads[level]))

        self.embed = conv(3, widths[0], 3)
        self.encoder = nn.ModuleList(blocks(width, i, config.depths[i]) for i, width in enumerate(widths))
        self.down = nn.ModuleList(nn.Sequential(conv(w, w // 2, 3), nn.PixelUnshuffle(2)) for w in widths[:3])
        self.fuse = nn.ModuleList(conv(w + side, w) for w, side in zip(widths[1:], side_widths, strict=True))
        self.up = nn.ModuleList(nn.Sequential(conv(w, 2 * w, 3), nn.PixelShuffle(2)) for w in widths[1:])
        self.reduce = nn.ModuleList([nn.Identity(), *(conv(2 * w, w) for w in widths[1:3])])
        self.decoder = nn.ModuleList(blocks(width, i, config.depths[i]) for i, width in enumerate(decoder_widths))
        self.refinement = blocks(decoder_widths[0], 0, config.refinement)
        self.output = conv(decoder_widths[0], 3, 3)

    def restore_beside(self, image: Tensor, side_branch: nn.ModuleList) -> Tensor:
        x = self.encoder[0](self.embed(image))
        side, skips = image, []
        for level in range(3):
            skips.append(x)
            side = side_branch[level](side)
            x = self.encoder[level + 1](self.fuse[level](torch.cat([self.down[level](x), side], dim=1)))
        for level in (2, 1, 0):
            x = self.decoder[level](self.reduce[level](torch.cat([self.up[level](x), skips[level]], dim=1)))
        return self.output(self.refinement(x)) + image
