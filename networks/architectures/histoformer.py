"""Histoformer (Sun et al., ECCV 2024)."""

from __future__ import annotations

from collections.abc import Collection

import torch.nn.functional as F
from torch import Tensor, nn

from networks.architectures.unet import UNet, UNetConfig, read_unet_settings
from networks.base import Shapes, mentions
from networks.layers.common import Block, conv, depthwise
from networks.layers.histogram_attention import HistogramAttention

PUBLISHED = UNetConfig(width=36, depths=(4, 4, 6, 8))


class DualScaleFeedForward(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = int(2.667 * channels)
        if hidden % 4:
            raise ValueError(f"Histoformer cannot be {channels} channels wide; use a multiple of 6")
        self.project_in = conv(channels, 2 * hidden)
        self.dwconv_5 = depthwise(hidden // 4, 5)
        self.dwconv_dilated = depthwise(hidden // 4, 3, dilation=2)
        self.project_out = conv(hidden, channels)

    def forward(self, x: Tensor) -> Tensor:
        value, gate = F.pixel_shuffle(self.project_in(x), 2).chunk(2, dim=1)
        gated = F.mish(self.dwconv_dilated(gate)) * self.dwconv_5(value)
        return self.project_out(F.pixel_unshuffle(gated, 2))


def _block(channels: int, heads: int) -> Block:
    return Block(channels, HistogramAttention(channels, heads), DualScaleFeedForward(channels), affine=False)


class Histoformer(UNet):
    name = "histoformer"
    renames = (
        *((f"skip_patch_embed{i + 1}.proj.", f"pyramid.{i}.") for i in range(3)),
        ("patch_embed.proj.", "embed."),
        *((f"encoder_level{i + 1}.", f"encoder.{i}.") for i in range(3)),
        ("latent.", "encoder.3."),
        *((f"decoder_level{i + 1}.", f"decoder.{i}.") for i in range(3)),
        *((f"down{i + 1}_{i + 2}.body.", f"down.{i}.") for i in range(3)),
        *((f"up{i + 2}_{i + 1}.body.", f"up.{i}.") for i in range(3)),
        *((f"reduce_chan_level_{i + 1}.", f"fuse.{i}.") for i in range(3)),
        *((f"reduce_chan_level{i + 1}.", f"reduce.{i}.") for i in (1, 2)),
        (".attn_g.", ".attention."),
        (".ffn.", ".feed_forward."),
        (".dwconv_dilated2_1.", ".dwconv_dilated."),
    )

    def __init__(self, config: UNetConfig = PUBLISHED) -> None:
        super().__init__(config, _block, side_widths=(3, 3, 3))
        self.pyramid = nn.ModuleList(nn.Sequential(nn.AvgPool2d(2), conv(3, 3), depthwise(3)) for _ in range(3))

    @classmethod
    def recognises(cls, keys: Collection[str]) -> bool:
        return mentions(keys, ".feed_forward.dwconv_dilated.")

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> Histoformer:
        return cls(UNetConfig(**read_unet_settings(shapes)))

    def restore(self, image: Tensor) -> Tensor:
        return self.restore_beside(image, self.pyramid)
