"""A small network to tune for a detector. It strengthens what a frame already shows, at the scale that detectors read.

The frame is split into bands of detail, and each gets a smooth gain, much as in CLAHE. A thin U-Net adds a finer
correction. As the starter does, it first judges whether the frame has weather, and changes nothing if not.
"""

from __future__ import annotations

from collections.abc import Collection

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from networks.architectures.compact import CompactConfig, CompactHistoformer, read_compact_config
from networks.architectures.two_stage import WeatherOdds
from networks.base import Shapes, mentions, pad_to
from networks.layers.common import conv, crop_like

#: A larger frame is shrunk by a whole factor, to about this longer side, and the change is enlarged again.
WORKING_SIDE = 640
_DEFAULT = CompactConfig((16, 24, 32, 48), (0, 1, 1, 1), (0, 0, 0, 0), heads=1)
_BANDS = 6
#: It does nothing up to log odds of 0 that the frame has weather, and its whole work from these up.
_CERTAIN = 1.5


def _blurred(image: Tensor, step: int) -> Tensor:
    """The local mean, over about three times `step` pixels."""
    coarse = F.avg_pool2d(image, step) if step > 1 else image
    padded = F.pad(coarse, (1, 1, 1, 1), mode="replicate")
    rows = padded[:, :, :-2] + padded[:, :, 1:-1] + padded[:, :, 2:]
    mean = (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9
    return F.interpolate(mean, scale_factor=step, mode="bilinear") if step > 1 else mean


class Enhancer(CompactHistoformer):
    name = "enhancer"

    def __init__(self, config: CompactConfig | None = None) -> None:
        super().__init__(config or _DEFAULT)
        finest, deepest = self.config.widths[0], self.config.widths[-1]
        self.side_multiple = 1  # It pads after it has shrunk the frame.
        self.stem = nn.Conv2d(6, finest, 4, 2, 1)
        self.summary, self.context = conv(deepest, deepest, bias=True), conv(deepest, deepest)
        self.odds = WeatherOdds(deepest, start=_CERTAIN)
        self.band_gains = conv(deepest, _BANDS, 3, bias=True)
        for parameter in self.band_gains.parameters():
            nn.init.zeros_(parameter)

    @classmethod
    def recognises(cls, keys: Collection[str]) -> bool:
        return mentions(keys, "band_gains.")

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> Enhancer:
        return cls(read_compact_config(shapes))

    def restore(self, image: Tensor) -> Tensor:
        image = image.contiguous()  # On a CPU, sums over three interleaved channels are slow.
        factor = max(1, round(max(image.shape[2:]) / WORKING_SIDE))
        padded = pad_to(image, factor * max(16, 2 ** len(self.config.widths)))
        if factor == 1:
            change = self.change(padded)
        else:  # Repeated pixels give back exactly this change when the detector shrinks the frame again.
            change = F.interpolate(self.change(F.avg_pool2d(padded, factor)), scale_factor=factor, mode="nearest")
        # The change fades out towards white and black, so that a lamp stays lit and lettering stays dark.
        return image + (10 * torch.minimum(image, 1 - image)).clamp(0, 1) * crop_like(change, image)

    def change(self, image: Tensor) -> Tensor:
        fine, medium, coarse = (_blurred(image, step) for step in (1, 4, 16))
        centred, detail = 2 * image - 1, image - coarse
        # Dividing by the local contrast makes a car in fog look like one in the clear.
        levelled = detail / (_blurred(detail.abs().mean(1, keepdim=True), 16) + 0.02)

        *maps, deepest = self.descend(torch.cat([centred, levelled], dim=1))
        summary = F.relu(self.summary(deepest.mean((2, 3), keepdim=True)))
        deepest = deepest + self.context(summary)
        gain, offset = F.pixel_shuffle(self.ascend([*maps, deepest]).contiguous(), 2).split([1, 3], dim=1)
        change = 0.05 * (gain * levelled + offset)

        colour = image - image.mean(1, keepdim=True)
        bands = (image - fine, fine - medium, medium - coarse, 0.05 * levelled, colour, 0.1 * centred)
        gains = F.interpolate(self.band_gains(deepest).contiguous(), image.shape[2:], mode="bilinear")
        for band, band_gain in zip(bands, gains.split(1, dim=1), strict=True):
            change = change + band_gain * band
        return (self.odds(summary) / _CERTAIN).clamp(0, 1) * change
