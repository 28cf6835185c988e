"""GCANet, the gated context aggregation network (Chen et al., WACV 2019)."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from networks.base import Network, Shapes, mentions
from networks.layers.common import conv

SMOOTHED_DILATIONS = (2, 2, 2, 4, 4, 4)


@dataclass(frozen=True)
class GcaNetConfig:
    width: int = 64


def _norm(channels: int) -> nn.Module:
    return nn.InstanceNorm2d(channels, affine=True)


def _edges(image: Tensor) -> Tensor:
    """Each pixel's absolute differences to the neighbours that it has, summed over the colours."""
    across = (image[..., 1:] - image[..., :-1]).abs()
    down = (image[:, :, 1:] - image[:, :, :-1]).abs()
    total = F.pad(across, (1, 0)) + F.pad(across, (0, 1)) + F.pad(down, (0, 0, 1, 0)) + F.pad(down, (0, 0, 0, 1))
    return total.sum(1, keepdim=True) / 12


class SharedKernel(nn.Module):
    """One kernel for all channels, which fills the gaps of the dilated convolution after it."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(F.pad(torch.ones(1, 1, 1, 1), [side // 2] * 4))

    def forward(self, x: Tensor) -> Tensor:
        channels = x.shape[1]
        return F.conv2d(x, self.weight.repeat(channels, 1, 1, 1), padding=self.weight.shape[2] // 2, groups=channels)


class DilatedBlock(nn.Module):
    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        pair = range(2)
        self.pre_conv1, self.pre_conv2 = (
            SharedKernel(2 * dilation - 1) if dilation > 1 else nn.Identity() for _ in pair
        )
        self.conv1, self.conv2 = (nn.Conv2d(channels, channels, 3, 1, dilation, dilation, bias=False) for _ in pair)
        self.norm1, self.norm2 = (_norm(channels) for _ in pair)

    def forward(self, x: Tensor) -> Tensor:
        y = F.relu(self.norm1(self.conv1(self.pre_conv1(x))))
        return F.relu(x + self.norm2(self.conv2(self.pre_conv2(y))))


class GcaNet(Network):
    name = "gcanet"
    renames = (
        *((f"conv{i + 1}.", f"encoder.{3 * i}.") for i in range(3)),
        *((f"norm{i + 1}.", f"encoder.{3 * i + 1}.") for i in range(3)),
        *((f"res{i + 1}.", f"context.{i}.") for i in range(7)),
        *((f"deconv{3 - i}.", f"decoder.{3 * i}.") for i in range(3)),
        *((f"norm{i + 4}.", f"decoder.{3 * i + 1}.") for i in range(2)),
    )
    side_multiple = 4

    def __init__(self, config: GcaNetConfig | None = None) -> None:
        super().__init__()
        self.config = config = config or GcaNetConfig()
        width = config.width

        def activated(*layers: nn.Module) -> list[nn.Module]:
            return [module for layer in layers for module in (layer, _norm(width), nn.ReLU())]

        encoder = activated(conv(4, width, 3), conv(width, width, 3), conv(width, width, 3, stride=2))
        self.encoder = nn.Sequential(*encoder)
        self.context = nn.ModuleList(DilatedBlock(width, dilation) for dilation in (*SMOOTHED_DILATIONS, 1))
        self.gate = conv(3 * width, 3, 3, bias=True)
        decoder = activated(nn.ConvTranspose2d(width, width, 4, 2, 1), conv(width, width, 3, bias=True))
        self.decoder = nn.Sequential(*decoder, conv(width, 3, bias=True))

    @classmethod
    def recognises(cls, keys: Collection[str]) -> bool:
        return mentions(keys, "context.") and mentions(keys, ".pre_conv")

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> GcaNet:
        return cls(GcaNetConfig(shapes["encoder.0.weight"][0]))

    def restore(self, image: Tensor) -> Tensor:
        levels = 255 * image
        maps = [self.encoder(torch.cat([levels, _edges(levels)], dim=1) - 128)]
        for block in self.context:
            maps.append(block(maps[-1]))
        low, middle, high = maps[0], maps[4], maps[7]
        low_gate, middle_gate, high_gate = self.gate(torch.cat([low, middle, high], dim=1)).chunk(3, dim=1)
        return image + self.decoder(low_gate * low + middle_gate * middle + high_gate * high) / 255
