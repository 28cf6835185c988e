"""RemoveWeather, the multi-weather paper's network: as released, as the paper's text has it, and its ablations."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import pairwise

from torch import Tensor, nn

from networks.base import Network, Shapes, count_children, mentions
from networks.layers.common import Block, ChannelNorm, GatedFeedForward, ResidualBlock, conv, crop_like, stack
from networks.layers.histogram_attention import HistogramAttention
from networks.layers.task_blocks import (
    TOKEN_RENAMES,
    AdaptiveMixup,
    Embed,
    MultiScaleFeedForward,
    TaskFusion,
    TaskIntraPatch,
    TaskQueries,
    TokenBlock,
)

# A checkpoint's shapes do not show how many heads token attention has, so those numbers are fixed.
STAGE_TOKEN_HEADS = (1, 2, 4, 4)
TASK_HEADS = (1, 2, 2)
GENERATOR_HEADS = 8
REDUCTIONS = (4, 2, 2, 1)


@dataclass(frozen=True)
class RemoveWeatherConfig:
    """The released form by default. Stages are listed from the largest map to the smallest, in the decoder too."""

    widths: tuple[int, ...] = (64, 128, 256, 512)
    depths: tuple[int, ...] = (2, 2, 2, 2)
    heads: tuple[int, ...] = (1, 2, 4, 4)
    decoder_depths: tuple[int, ...] = (2, 2, 2, 2)
    decoder_heads: tuple[int, ...] = (2, 2, 4, 4)
    generator_depth: int = 3
    tail_widths: tuple[int, ...] = (16, 8)
    # Where the paper's text differs from the release.
    multi_scale_feed_forward: bool = False
    summed_queries: bool = False
    # The columns of the paper's Table 4.
    task_blocks: bool = True
    task_generator: bool = True
    histogram: bool = True
    mixup: bool = True


def _authors_names() -> Iterator[tuple[str, str]]:
    for i in range(4):
        yield f"Tenc.patch_embed{i + 1}.", f"embeds.{i}."
        yield f"Tenc.block{i + 1}.", f"encoder.{i}."
        yield f"convtail.block{4 - i}.", f"decoder.{i}."
    for i in range(3):
        yield f"Tenc.mini_patch_embed{i + 1}.", f"tasks.{i}.embed."
        yield f"Tenc.patch_block{i + 1}.0.", f"tasks.{i}.block."
        yield f"Tenc.pnorm{i + 1}.", f"tasks.{i}.norm."
        yield f"Tenc.SPFI{i + 1}.", f"fusions.{i}."
        yield f"Tdec.conv{i}.", f"queries.scales.{i}."
        yield f"convtail.up{3 - i}.", f"up.{i}."
        yield f"convtail.mix{3 - i}.", f"mixups.{i}."
    yield from {
        "Tdec.convall.": "queries.merge.",
        "Tdec.patch_embed2.": "queries.embed.",
        "Tdec.patch_embed1.": "generator_embed.",
        "Tdec.block1.": "generator.",
        "Tdec.norm1.": "generator_norm.",
        "convtail.convd32x.conv2d.": "generator_up.",
        "convtail.dense_2.0.": "refine.",
        "convtail.convd2x.conv2d.": "tail.0.",
        "convtail.dense_1.0.": "tail.1.",
        "convtail.convd1x.conv2d.": "tail.2.",
        "clean.conv2d.": "tail.3.",
        ".attn_g.": ".attention.",
        ".norm_g.body.": ".attention_norm.",
        ".ffn.": ".feed_forward.",
        ".norm_ff1.body.": ".feed_forward_norm.",
        ".norm_m.body.": ".query_norm.",
        ".norm1.body.": ".task_norm.",
        ".norm2.body.": ".gated_norm.",
        ".atten1.": ".cross.",
        ".ffn1.": ".gated.",
    }.items()
    yield from TOKEN_RENAMES


class RemoveWeather(Network):
    name = "removeweather"
    renames = tuple(_authors_names())
    unused = re.compile(
        r"Tenc\.(norm\d|mini_patch_embed4|SPFI\d\.(norm_n|norm3|atten2|ffn2))\."
        r"|Tdec\.block1\.\d+\.attn\.task_query|convtail\.conv_output\."
    )
    side_multiple = 16
    smallest_side = 48

    def __init__(self, config: RemoveWeatherConfig | None = None) -> None:
        super().__init__()
        self.config = config = config or RemoveWeatherConfig()
        if config.task_generator and not config.task_blocks:
            raise ValueError("the task sequence generator needs the task intra-patch blocks")
        widths, deepest = config.widths, config.widths[-1]

        self.embeds = nn.ModuleList([Embed(3, widths[0], 7, 4), *map(Embed, widths[:3], widths[1:])])
        self.encoder = nn.ModuleList(map(self._stage, range(4), config.depths, config.heads))
        if config.task_blocks:
            self.tasks = nn.ModuleList(map(TaskIntraPatch, widths[:3], widths[1:], TASK_HEADS, REDUCTIONS))
            self.fusions = nn.ModuleList(map(TaskFusion, widths[1:]))
        if config.task_generator:
            self.queries = TaskQueries(widths[1:], config.summed_queries)

        self.generator_embed = Embed(deepest, deepest)
        self.generator = nn.ModuleList(
            TokenBlock(deepest, GENERATOR_HEADS, 4, learned_queries=not config.task_generator)
            for _ in range(config.generator_depth)
        )
        self.generator_norm = ChannelNorm(deepest, eps=1e-6)
        self.generator_up = nn.ConvTranspose2d(deepest, deepest, 4, 2, 1)

        self.up = nn.ModuleList(
            nn.Sequential(nn.ConvTranspose2d(wide, narrow, 3, 2, 1, 1), nn.ReLU()) for narrow, wide in pairwise(widths)
        )
        if config.mixup:
            self.mixups = nn.ModuleList(map(AdaptiveMixup, (-0.6, -0.8, -1.0)))
        self.refine = ResidualBlock(widths[0])
        self.decoder = nn.ModuleList(map(self._stage, range(4), config.decoder_depths, config.decoder_heads))
        half, full = config.tail_widths
        self.tail = nn.Sequential(
            nn.ConvTranspose2d(widths[0], half, 4, 2, 1),
            ResidualBlock(half),
            nn.ConvTranspose2d(half, full, 4, 2, 1),
            conv(full, 3, 3, bias=True),
            nn.Tanh(),
        )

    def _stage(self, stage: int, depth: int, heads: int) -> nn.Module:
        width = self.config.widths[stage]
        if not self.config.histogram:
            return stack(depth, lambda: TokenBlock(width, STAGE_TOKEN_HEADS[stage], 2, REDUCTIONS[stage]))
        feed_forward = MultiScaleFeedForward if self.config.multi_scale_feed_forward else GatedFeedForward
        return stack(depth, lambda: Block(width, HistogramAttention(width, heads), feed_forward(width)))

    @classmethod
    def recognises(cls, keys: Collection[str]) -> bool:
        return mentions(keys, "generator_up.") and mentions(keys, "refine.")

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> RemoveWeather:
        histogram, task_generator = mentions(shapes, ".attention.qkv"), mentions(shapes, "queries.")

        def depths(half: str) -> tuple[int, ...]:
            return tuple(count_children(shapes, f"{half}.{i}") for i in range(4))

        def heads(half: str, default: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(shapes[f"{half}.{i}.0.attention.temperature"][0] for i in range(4)) if histogram else default

        return cls(
            RemoveWeatherConfig(
                widths=tuple(shapes[f"embeds.{i}.proj.weight"][0] for i in range(4)),
                depths=depths("encoder"),
                heads=heads("encoder", RemoveWeatherConfig.heads),
                decoder_depths=depths("decoder"),
                decoder_heads=heads("decoder", RemoveWeatherConfig.decoder_heads),
                generator_depth=count_children(shapes, "generator"),
                tail_widths=(shapes["tail.0.weight"][1], shapes["tail.2.weight"][1]),
                multi_scale_feed_forward=mentions(shapes, ".first_3."),
                summed_queries=task_generator and shapes["queries.scales.0.weight"][2] == 7,
                task_blocks=mentions(shapes, "tasks."),
                task_generator=task_generator,
                histogram=histogram,
                mixup=mentions(shapes, "mixups."),
            )
        )

    def restore(self, image: Tensor) -> Tensor:
        x, stages = 2 * image - 1, []
        tasks: list[Tensor] = []
        for i in range(4):
            x = self.embeds[i](x)
            if self.config.task_blocks:
                if i > 0:
                    x = self.fusions[i - 1](x, tasks[-1])
                if i < 3:
                    tasks.append(self.tasks[i](x))
            x = self.encoder[i](x)
            stages.append(x)

        queries = self.queries(tasks) if self.config.task_generator else None
        x = self.generator_embed(x)
        for block in self.generator:
            x = block(x, queries)
        x = crop_like(self.generator_up(self.generator_norm(x)), like=stages[3])

        for i in (3, 2, 1):
            if not self.config.mixup:
                x = x + stages[i]
            elif i == 3:
                # The released code gives the learned share to the encoder's map here, and to the decoder's above.
                x = self.mixups[i - 1](stages[i], x)
            else:
                x = self.mixups[i - 1](x, stages[i])
            x = crop_like(self.up[i - 1](self.decoder[i](x)), like=stages[i - 1])
        return self.tail(self.decoder[0](self.refine(x) + stages[0]))
