"""DehazeFormer (Song et al., IEEE TIP 2023)."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from networks.base import Network, Shapes, count_children, mentions
from networks.layers.common import conv

WINDOW = 8


@dataclass(frozen=True)
class DehazeFormerConfig:
    """DehazeFormer-T by default. Five stages: three down, two up."""

    widths: tuple[int, ...] = (24, 48, 96, 48, 24)
    depths: tuple[int, ...] = (4, 4, 4, 2, 2)
    heads: tuple[int, ...] = (2, 4, 6, 1, 1)
    #: How many of each stage's last blocks have window attention.
    attention_depths: tuple[int, ...] = (0, 2, 4, 0, 0)
    expansions: tuple[int, ...] = (2, 4, 4, 2, 2)


def _reflecting(inputs: int, outputs: int, kernel: int, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, padding_mode="reflect", groups=groups)


class MapNorm(nn.Module):
    """Normalises the whole map, and gives the gain and offset that later put its brightness and contrast back."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(1, channels, 1, 1))
        self.bias = nn.Parameter(torch.zeros(1, channels, 1, 1))
        self.meta1, self.meta2 = conv(1, channels, bias=True), conv(1, channels, bias=True)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mean = x.mean(dim=(1, 2, 3), keepdim=True)
        centred = x - mean
        deviation = (centred.square().mean(dim=(1, 2, 3), keepdim=True) + 1e-5).sqrt()
        return centred / deviation * self.weight + self.bias, self.meta1(deviation), self.meta2(mean)


class WindowAttention(nn.Module):
    relative_positions: Tensor

    def __init__(self, heads: int, shifted: bool) -> None:
        super().__init__()
        self.heads, self.shift = heads, WINDOW // 2 * shifted
        places = torch.cartesian_prod(torch.arange(WINDOW), torch.arange(WINDOW)).float()
        offsets = places[:, None] - places[None]
        self.register_buffer("relative_positions", offsets.sign() * offsets.abs().log1p())
        self.meta = nn.Sequential(nn.Linear(2, 256), nn.ReLU(), nn.Linear(256, heads))

    def forward(self, qk: Tensor, v: Tensor) -> Tensor:
        batch, channels, height, width = v.shape
        shift = self.shift
        padding = (shift, -(width + shift) % WINDOW, shift, -(height + shift) % WINDOW)
        padded = F.pad(torch.cat([qk, v], dim=1), padding, mode="reflect")
        rows, columns = padded.shape[2] // WINDOW, padded.shape[3] // WINDOW

        windows = padded.reshape(batch, 3 * channels, rows, WINDOW, columns, WINDOW).permute(0, 2, 4, 1, 3, 5)
        q, k, v = windows.reshape(batch * rows * columns, 3 * self.heads, -1, WINDOW**2).chunk(3, dim=1)
        bias = self.meta(self.relative_positions).permute(2, 0, 1)
        weights = ((q * q.shape[2] ** -0.5).transpose(2, 3) @ k + bias).softmax(-1)
        mixed = (v @ weights.transpose(2, 3)).reshape(batch, rows, columns, channels, WINDOW, WINDOW)
        whole = mixed.permute(0, 3, 1, 4, 2, 5).reshape(batch, channels, *padded.shape[2:])
        return whole[..., shift : shift + height, shift : shift + width]


class DehazeBlock(nn.Module):
    def __init__(self, channels: int, expansion: int, windows: WindowAttention | None) -> None:
        super().__init__()
        self.windows = windows
        if windows is not None:
            self.norm = MapNorm(channels)
            self.qk = conv(channels, 2 * channels, bias=True)
        self.v = conv(channels, channels, bias=True)
        self.dwconv = _reflecting(channels, channels, 5, groups=channels)
        self.project_out = conv(channels, channels, bias=True)
        hidden = expansion * channels
        self.feed_forward = nn.Sequential(
            conv(channels, hidden, bias=True), nn.ReLU(), conv(hidden, channels, bias=True)
        )

    def forward(self, x: Tensor) -> Tensor:
        if self.windows is None:
            x = x + self.project_out(self.dwconv(self.v(x)))
        else:
            normal, gain, offset = self.norm(x)
            v = self.v(normal)
            x = x + (self.project_out(self.dwconv(v) + self.windows(self.qk(normal), v)) * gain + offset)
        return x + self.feed_forward(x)


class SelectiveFusion(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(channels // 8, 4)
        self.mlp = nn.Sequential(conv(channels, hidden), nn.ReLU(), conv(hidden, 2 * channels))

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        scores = self.mlp((x + skip).mean(dim=(2, 3), keepdim=True))
        own, skipped = scores.unflatten(1, (2, -1)).softmax(1).unbind(1)
        return x + own * x + skipped * skip


class DehazeFormer(Network):
    name = "dehazeformer"
    renames = (
        ("patch_embed.proj.", "embed."),
        ("patch_unembed.proj.0.", "gain_and_veil."),
        *((f"layer{i + 1}.blocks.", f"stages.{i}.") for i in range(5)),
        *((f"patch_merge{i + 1}.proj.", f"down.{i}.") for i in range(2)),
        *((f"patch_split{i + 1}.proj.", f"up.{i}.") for i in range(2)),
        *((f"skip{i + 1}.", f"skips.{i}.") for i in range(2)),
        *((f"fusion{i + 1}.", f"selections.{i}.") for i in range(2)),
        (".norm1.", ".norm."),
        (".attn.attn.", ".windows."),
        (".attn.QK.", ".qk."),
        (".attn.V.", ".v."),
        (".attn.conv.", ".dwconv."),
        (".attn.proj.", ".project_out."),
        (".mlp.mlp.", ".feed_forward."),
    )
    side_multiple = 4
    smallest_side = 28

    def __init__(self, config: DehazeFormerConfig | None = None) -> None:
        super().__init__()
        self.config = config = config or DehazeFormerConfig()
        widths = config.widths

        def block(stage: int, index: int) -> DehazeBlock:
            attends = index >= config.depths[stage] - config.attention_depths[stage]
            windows = WindowAttention(config.heads[stage], shifted=index % 2 == 1) if attends else None
            return DehazeBlock(widths[stage], config.expansions[stage], windows)

        self.embed = _reflecting(3, widths[0], 3)
        self.stages = nn.ModuleList(
            nn.Sequential(*(block(stage, i) for i in range(depth))) for stage, depth in enumerate(config.depths)
        )
        self.down = nn.ModuleList(nn.Conv2d(widths[i], widths[i + 1], 2, 2) for i in (0, 1))
        self.up = nn.ModuleList(
            nn.Sequential(conv(widths[i], 4 * widths[i + 1], bias=True), nn.PixelShuffle(2)) for i in (2, 3)
        )
        self.skips = nn.ModuleList(conv(width, width, bias=True) for width in widths[:2])
        self.selections = nn.ModuleList(map(SelectiveFusion, widths[3:]))
        self.gain_and_veil = _reflecting(widths[4], 4, 3)

    @classmethod
    def recognises(cls, keys: Collection[str]) -> bool:
        return mentions(keys, "selections.") and mentions(keys, "stages.")

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> DehazeFormer:
        depths = tuple(count_children(shapes, f"stages.{stage}") for stage in range(5))
        attending = []  # For each stage, the prefixes of the window attentions that it has.
        for stage, depth in enumerate(depths):
            prefixes = [f"stages.{stage}.{i}.windows." for i in range(depth)]
            attending.append([prefix for prefix in prefixes if mentions(shapes, prefix)])
        expanders = [shapes[f"stages.{stage}.0.feed_forward.0.weight"] for stage in range(5)]
        return cls(
            DehazeFormerConfig(
                widths=tuple(shape[1] for shape in expanders),
                depths=depths,
                heads=tuple(shapes[f"{names[0]}meta.2.weight"][0] if names else 1 for names in attending),
                attention_depths=tuple(map(len, attending)),
                expansions=tuple(shape[0] // shape[1] for shape in expanders),
            )
        )

    def restore(self, image: Tensor) -> Tensor:
        centred = 2 * image - 1
        x, skips = self.stages[0](self.embed(centred)), []
        for i in (0, 1):
            skips.append(self.skips[i](x))
            x = self.stages[i + 1](self.down[i](x))
        for i in (0, 1):
            x = self.stages[i + 3](self.selections[i](self.up[i](x), skips.pop()))
        gain, veil = self.gain_and_veil(x).split([1, 3], dim=1)
        return image + (gain * centred - veil) / 2
