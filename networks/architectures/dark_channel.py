"""The dark channel prior (He, Sun and Tang, CVPR 2009), with a guided filter in place of soft matting. No weights."""

from __future__ import annotations

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from networks.base import Network
from networks.layers.guided_filter import linear_fit


@dataclass(frozen=True)
class DarkChannelConfig:
    patch: int = 15
    #: How much of the haze is removed; a little is left, for depth.
    omega: float = 0.95
    least_transmission: float = 0.1
    filter_radius: int = 40
    filter_epsilon: float = 1e-3


class DarkChannelPrior(Network):
    name = "dark-channel"

    def __init__(self, config: DarkChannelConfig | None = None) -> None:
        super().__init__()
        self.config = config or DarkChannelConfig()

    def dark_channel(self, image: Tensor) -> Tensor:
        side, negated = self.config.patch, (-image).amax(1, keepdim=True)
        rows = F.max_pool2d(negated, (1, side), 1, (0, side // 2))
        return -F.max_pool2d(rows, (side, 1), 1, (side // 2, 0))

    def airlight(self, image: Tensor) -> Tensor:
        """The mean colour of the haziest thousandth of the pixels: steadier than the brightest one among them."""
        dark = self.dark_channel(image).flatten(2)
        haziest = dark >= dark.topk(max(1, dark.shape[2] // 1000)).values[..., -1:]
        share = haziest.to(image.dtype)
        return ((image.flatten(2) * share).sum(2) / share.sum(2)).clamp(min=1 / 255)[..., None, None]

    def restore(self, image: Tensor) -> Tensor:
        config, airlight, grey = self.config, self.airlight(image), image.mean(1, keepdim=True)
        rough = 1 - config.omega * self.dark_channel(image / airlight)
        gain, offset = linear_fit(grey, rough, config.filter_radius, config.filter_epsilon)
        return (image - airlight) / (gain * grey + offset).clamp(min=config.least_transmission) + airlight
