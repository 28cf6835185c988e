"""The dark channel prior (He, Sun and Tang, CVPR 2009), with a guided filter in place of soft matting. No weights."""

from __future__ import annotations

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from networks.base import Network
from networks.layers.guided_filter import linear_fit, local_mean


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

    def estimates(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """The airlight, and the transmission before it is smoothed."""
        airlight = self.airlight(image)
        return airlight, self.transmission(image, airlight)

    def transmission(self, image: Tensor, airlight: Tensor) -> Tensor:
        return 1 - self.config.omega * self.dark_channel(image / airlight)

    def restore(self, image: Tensor) -> Tensor:
        config = self.config
        airlight, rough = self.estimates(image)
        grey = image.mean(1, keepdim=True)
        gain, offset = linear_fit(grey, rough, config.filter_radius, config.filter_epsilon)
        return (image - airlight) / (gain * grey + offset).clamp(min=config.least_transmission) + airlight


class SkyDarkChannelPrior(DarkChannelPrior):
    """The prior does not hold in the sky. So the sky is found first, gives the airlight, and is hardly dehazed."""

    name = "dark-channel-sky"
    #: The sky is brighter than this.
    BRIGHTNESS = 0.5
    #: The sky's mean gradient is smaller than this.
    GRADIENT = 0.02
    #: The sky's transmission is at least this.
    TRANSMISSION = 0.7
    #: If the sky covers this share of the frame, it alone gives the airlight.
    ENOUGH = 0.05

    def sky(self, image: Tensor) -> Tensor:
        """How far each pixel counts as sky, from 0 to 1. Sky is bright and smooth, with only sky above it."""
        grey = image.mean(1, keepdim=True)
        padded = F.pad(grey, (0, 1, 0, 1), mode="replicate")
        gradient = local_mean((padded[..., 1:, :-1] - grey).abs() + (padded[..., :-1, 1:] - grey).abs(), 2)
        unlike = F.relu(gradient / self.GRADIENT - 1) + F.relu(1 - grey / self.BRIGHTNESS)
        return F.relu(1 - unlike.cumsum(2) / self.config.patch)

    def estimates(self, image: Tensor) -> tuple[Tensor, Tensor]:
        sky = self.sky(image)
        share = sky.mean((2, 3), keepdim=True)
        colour = (image * sky).mean((2, 3), keepdim=True) / share.clamp(min=1e-6)
        airlight = self.airlight(image).lerp(colour.clamp(min=1 / 255), (share / self.ENOUGH).clamp(max=1))
        return airlight, torch.maximum(self.transmission(image, airlight), self.TRANSMISSION * sky)
