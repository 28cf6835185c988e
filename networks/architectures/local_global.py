"""The local-global dehazer: a transformer U-Net beside a CNN. docs/networks.md lists our assumptions."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from torch import Tensor, nn

from networks.architectures.unet import UNet, UNetConfig, read_unet_settings
from networks.base import Shapes, count_children, mentions
from networks.layers.common import Block, ChannelAttention, ChannelNorm, conv, depthwise


@dataclass(frozen=True)
class LocalGlobalConfig(UNetConfig):
    width: int = 48
    depths: tuple[int, ...] = (4, 6, 6, 8)
    local_widths: tuple[int, ...] = (96, 192, 384)
    local_depths: tuple[int, ...] = (1, 1, 3)


def _expand_and_project(channels: int, activation: nn.Module, bias: bool) -> nn.Sequential:
    return nn.Sequential(conv(channels, 4 * channels, bias=bias), activation, conv(4 * channels, channels, bias=bias))


def _global_block(channels: int, heads: int) -> Block:
    return Block(channels, ChannelAttention(channels, heads), _expand_and_project(channels, nn.ReLU(), bias=False))


class LocalBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.dwconv = depthwise(channels, 7, bias=True)
        self.norm = ChannelNorm(channels)
        self.feed_forward = _expand_and_project(channels, nn.GELU(), bias=True)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.feed_forward(self.norm(self.dwconv(x)))


class LocalGlobalDehazer(UNet):
    name = "local-global"

    def __init__(self, config: LocalGlobalConfig | None = None) -> None:
        config = config or LocalGlobalConfig()
        widths = config.local_widths
        super().__init__(config, _global_block, side_widths=widths)
        self.local_branch = nn.ModuleList(
            nn.Sequential(nn.Conv2d(inputs, width, 2, 2), ChannelNorm(width), *map(LocalBlock, [width] * depth))
            for inputs, width, depth in zip((3, *widths[:2]), widths, config.local_depths, strict=True)
        )

    @classmethod
    def recognises(cls, keys: Collection[str]) -> bool:
        return mentions(keys, "local_branch.")

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> LocalGlobalDehazer:
        return cls(
            LocalGlobalConfig(
                **read_unet_settings(shapes),
                local_widths=tuple(shapes[f"local_branch.{i}.0.weight"][0] for i in range(3)),
                local_depths=tuple(count_children(shapes, f"local_branch.{i}") - 2 for i in range(3)),
            )
        )

    def restore(self, image: Tensor) -> Tensor:
        return self.restore_beside(image, self.local_branch)
