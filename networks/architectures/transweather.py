"""TransWeather (Valanarasu, Yasarla and Patel, CVPR 2022), which RemoveWeather grew from."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import pairwise

from torch import Tensor, nn

from networks.base import Network, Shapes, count_children, mentions
from networks.layers.common import ChannelNorm, ResidualBlock, conv, crop_like, stack
from networks.layers.task_blocks import TOKEN_RENAMES, Embed, TokenBlock

# A checkpoint's shapes do not show the numbers of heads, so they are fixed.
HEADS, INTRA_PATCH_HEADS, DECODER_HEADS = (1, 2, 4, 4), (1, 2, 2), 8
REDUCTIONS = (4, 2, 2, 1)


@dataclass(frozen=True)
class TransWeatherConfig:
    widths: tuple[int, ...] = (64, 128, 320, 512)
    depths: tuple[int, ...] = (2, 2, 2, 2)
    decoder_depth: int = 3
    tail_widths: tuple[int, ...] = (16, 8)


def _authors_names() -> Iterator[tuple[str, str]]:
    for i in range(4):
        yield f"Tenc.patch_embed{i + 1}.", f"embeds.{i}."
        yield f"Tenc.block{i + 1}.", f"encoder.{i}."
        yield f"Tenc.norm{i + 1}.", f"norms.{i}."
    for i in range(3):
        yield f"Tenc.mini_patch_embed{i + 1}.", f"intra_patch.{i}.0."
        yield f"Tenc.patch_block{i + 1}.0.", f"intra_patch.{i}.1."
        yield f"Tenc.pnorm{i + 1}.", f"intra_patch.{i}.2."
        yield f"convtail.convd{4 << i}x.conv2d.", f"projections.{i}."
        yield f"convtail.dense_{i + 2}.0.", f"residuals.{i}."
    yield from {
        "Tdec.patch_embed1.": "weather_embed.",
        "Tdec.block1.": "weather_decoder.",
        "Tdec.norm1.": "weather_norm.",
        "convtail.convd32x.conv2d.": "weather_up.",
        "convtail.convd2x.conv2d.": "tail.0.",
        "convtail.dense_1.0.": "tail.1.",
        "convtail.convd1x.conv2d.": "tail.2.",
        "clean.conv2d.": "tail.3.",
    }.items()
    yield from TOKEN_RENAMES


def _doubling(inputs: int, outputs: int) -> nn.Module:
    return nn.ConvTranspose2d(inputs, outputs, 4, 2, 1)


class TransWeather(Network):
    name = "transweather"
    renames = tuple(_authors_names())
    unused = re.compile(r"Tenc\.mini_patch_embed4\.|convtail\.conv_output\.")
    side_multiple = 16
    smallest_side = 48

    def __init__(self, config: TransWeatherConfig | None = None) -> None:
        super().__init__()
        self.config = config = config or TransWeatherConfig()
        widths, deepest = config.widths, config.widths[-1]
        half, full = config.tail_widths

        def stage(width: int, depth: int, heads: int, reduction: int) -> nn.Module:
            return stack(depth, lambda: TokenBlock(width, heads, 2, reduction))

        def intra_patch(inputs: int, outputs: int, heads: int, reduction: int) -> nn.Module:
            block = TokenBlock(outputs, heads, 2, reduction)
            return nn.Sequential(Embed(inputs, outputs), block, ChannelNorm(outputs, eps=1e-6))

        self.embeds = nn.ModuleList([Embed(3, widths[0], 7, 4), *map(Embed, widths[:3], widths[1:])])
        self.encoder = nn.ModuleList(map(stage, widths, config.depths, HEADS, REDUCTIONS))
        self.norms = nn.ModuleList(ChannelNorm(width, eps=1e-6) for width in widths)
        self.intra_patch = nn.ModuleList(map(intra_patch, widths[:3], widths[1:], INTRA_PATCH_HEADS, REDUCTIONS))

        # Learned queries for the types of weather attend to the deepest features.
        self.weather_embed = Embed(deepest, deepest)
        self.weather_decoder = stack(
            config.decoder_depth, lambda: TokenBlock(deepest, DECODER_HEADS, 4, learned_queries=True)
        )
        self.weather_norm, self.weather_up = ChannelNorm(deepest, eps=1e-6), _doubling(deepest, deepest)

        self.projections = nn.ModuleList(_doubling(wide, narrow) for narrow, wide in pairwise(widths))
        self.residuals = nn.ModuleList(map(ResidualBlock, widths[:3]))
        last = conv(full, 3, 3, bias=True)
        self.tail = nn.Sequential(
            _doubling(widths[0], half), ResidualBlock(half), _doubling(half, full), last, nn.Tanh()
        )

    @classmethod
    def recognises(cls, keys: Collection[str]) -> bool:
        return mentions(keys, "projections.2.")

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> TransWeather:
        return cls(
            TransWeatherConfig(
                widths=tuple(shapes[f"embeds.{i}.proj.weight"][0] for i in range(4)),
                depths=tuple(count_children(shapes, f"encoder.{i}") for i in range(4)),
                decoder_depth=count_children(shapes, "weather_decoder"),
                tail_widths=(shapes["tail.0.weight"][1], shapes["tail.2.weight"][1]),
            )
        )

    def restore(self, image: Tensor) -> Tensor:
        x, stages = self.embeds[0](2 * image - 1), []
        for i in range(4):
            stages.append(self.norms[i](self.encoder[i](x)))
            if i < 3:
                x = self.embeds[i + 1](stages[i]) + self.intra_patch[i](x)
        weather = self.weather_norm(self.weather_decoder(self.weather_embed(stages[3])))
        x = crop_like(self.weather_up(weather), stages[3]) + stages[3]
        for i in (2, 1, 0):
            x = self.residuals[i](crop_like(self.projections[i](x), stages[i])) + stages[i]
        return self.tail(x)
