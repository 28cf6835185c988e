"""The starter's network: one stage removes streaks, flakes and drops, and the next lifts the veil.

Each stage first judges whether the whole frame has its weather, and changes nothing if not. The veil is estimated
on a thumbnail, so it is the same at every frame size, and it is lifted by a smooth gain, which cannot erase a lamp.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar

import torch.nn.functional as F
from torch import Tensor, nn

from networks.architectures.compact import CompactConfig, CompactHistoformer, corrected, read_compact_config
from networks.base import Network, Shapes, mentions
from networks.layers.common import conv

THUMBNAIL = 96
#: A stage does its whole work from these log odds up.
_CERTAIN = 3.0
_PARTICLES = CompactConfig((24, 48, 64, 96), (1, 1, 1, 1), (0, 0, 2, 0))
_VEIL = CompactConfig((24, 32, 48, 64), (0, 1, 1, 2), (0, 0, 0, 0))


@dataclass(frozen=True)
class TwoStageConfig:
    particles: CompactConfig = _PARTICLES
    veil: CompactConfig = _VEIL


class WeatherOdds(nn.Conv2d):
    """The log odds that a frame has a stage's weather."""

    def __init__(self, channels: int, start: float) -> None:
        super().__init__(channels, 1, 1)
        assert self.bias is not None
        nn.init.constant_(self.bias, start)


class _Stage(CompactHistoformer):
    #: Up to these log odds a stage does nothing, since harming a clear frame is worse than leaving faint weather.
    doubtful: ClassVar[float]

    def __init__(self, config: CompactConfig, outputs: int) -> None:
        super().__init__(config, outputs)
        width = config.widths[-1]
        self.summary, self.context = conv(width, width, bias=True), conv(width, width)
        self.odds = WeatherOdds(width, start=(self.doubtful + _CERTAIN) / 2)

    def correction(self, centred: Tensor) -> Tensor:
        """The gains and offsets, scaled by how sure the stage is that the frame has its weather."""
        *maps, deepest = self.descend(centred)
        summary = F.relu(self.summary(deepest.mean((2, 3), keepdim=True)))
        strength = ((self.odds(summary) - self.doubtful) / (_CERTAIN - self.doubtful)).clamp(0, 1)
        return strength * self.ascend([*maps, deepest + self.context(summary)])


class ParticleStage(_Stage):
    doubtful = 0.0

    def __init__(self, config: CompactConfig) -> None:
        super().__init__(config, outputs=4 * 4)

    def restore(self, image: Tensor) -> Tensor:
        centred = 2 * image - 1
        return corrected(image, centred, F.pixel_shuffle(self.correction(centred), 2))


class VeilStage(_Stage):
    doubtful = 1.5

    def __init__(self, config: CompactConfig) -> None:
        super().__init__(config, outputs=4)
        self.side_multiple = 1

    def restore(self, image: Tensor) -> Tensor:
        size = image.shape[2:]
        pooled = F.avg_pool2d(image, [max(1, side // THUMBNAIL) for side in size])
        thumbnail = F.interpolate(pooled, (THUMBNAIL, THUMBNAIL), mode="bilinear")
        # A veil needs larger gains than a streak does.
        correction = 2 * self.correction(2 * thumbnail - 1)
        return corrected(image, 2 * image - 1, F.interpolate(correction, size, mode="bilinear"))


class TwoStageRestorer(Network):
    name = "two-stage"

    def __init__(self, config: TwoStageConfig | None = None) -> None:
        super().__init__()
        self.config = config = config or TwoStageConfig()
        self.particles, self.veil = ParticleStage(config.particles), VeilStage(config.veil)

    @classmethod
    def recognises(cls, keys: Collection[str]) -> bool:
        return mentions(keys, "veil.gain_and_offset.")

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> TwoStageRestorer:
        return cls(TwoStageConfig(read_compact_config(shapes, "particles."), read_compact_config(shapes, "veil.")))

    def restore(self, image: Tensor) -> Tensor:
        return self.veil(self.particles(image))
