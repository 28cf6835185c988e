"""The guided filter (He, Sun and Tang, ECCV 2010): around each pixel, target = gain x guide + offset."""

from __future__ import annotations

import torch.nn.functional as F
from torch import Tensor


def local_mean(x: Tensor, radius: int) -> Tensor:
    side = 2 * radius + 1
    padded = F.pad(x, [radius] * 4, mode="replicate")
    return F.avg_pool2d(F.avg_pool2d(padded, (1, side), 1), (side, 1), 1)


def linear_fit(guide: Tensor, target: Tensor, radius: int, epsilon: float) -> tuple[Tensor, Tensor]:
    """The gain and the offset, each averaged over the windows that hold a pixel."""
    guide_mean, target_mean = local_mean(guide, radius), local_mean(target, radius)
    covariance = local_mean(guide * target, radius) - guide_mean * target_mean
    gain = covariance / (local_mean(guide * guide, radius) - guide_mean * guide_mean + epsilon)
    return local_mean(gain, radius), local_mean(target_mean - gain * guide_mean, radius)
