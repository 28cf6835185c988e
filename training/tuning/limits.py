"""What keeps a tuned result a faithful picture: limits on the measures of harm, and a loss that steers inside them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from training.harms import HIGH_IS_BAD

#: What the starter is held to: the exposure to half a stop, little clipping, and clear frames that look untouched.
LIMITS = {
    "brightness_kept": 2**-0.5,
    "newly_black_percent": 2.0,
    "newly_white_percent": 2.0,
    "patch_change": 8.0,
    "dimmest_lamp": 240.0,
    "sign_contrast_kept": 0.95,
}
#: The share of the held-out frames that may be beyond a limit. With none, more frames would make a limit stricter.
_SPARED = 0.1

#: Each measure's value in each frame.
Harms = Mapping[str, Sequence[float]]


def reached(harms: Harms, measure: str, spared: float = _SPARED) -> float:
    """The measure's worst value, once that share of the frames is left out."""
    return float(sorted(harms[measure], reverse=measure in HIGH_IS_BAD)[int(spared * len(harms[measure]))])


def limits_for(start: Harms) -> dict[str, float]:
    """Where the first weights are already beyond a limit, tuning may not make them worse."""
    return {
        measure: (max if measure in HIGH_IS_BAD else min)(limit, reached(start, measure))
        for measure, limit in LIMITS.items()
        if measure in start
    }


def broken(harms: Harms, limits: Mapping[str, float]) -> list[str]:
    """A phrase for each limit that is not kept."""
    phrases = []
    for measure, limit in limits.items():
        value = reached(harms, measure)
        if value > limit if measure in HIGH_IS_BAD else value < limit:
            phrases.append(f"{measure.replace('_', ' ')} is {value:.3g}, and its limit {limit:.3g}")
    return phrases


def _luma(images: Tensor) -> Tensor:
    return (images * images.new_tensor([0.299, 0.587, 0.114])[:, None, None]).sum(1, keepdim=True)


def _patch_deviations(luma: Tensor) -> Tensor:
    return (F.avg_pool2d(luma**2, 16) - F.avg_pool2d(luma, 16) ** 2).clamp(min=1e-6).sqrt()


def _tint(change: Tensor) -> Tensor:
    """How far the colour of each 4x4 patch has moved, whatever its brightness did."""
    patches = F.avg_pool2d(change, 4)
    return (patches - patches.mean(1, keepdim=True)).abs().amax(1, keepdim=True)


def harm_loss(restored: Tensor, degraded: Tensor, target: Tensor, has_weather: Tensor) -> Tensor:
    """One term for each limit, and one for false colour. Each is zero for a mild change."""
    before, after, wanted = _luma(degraded), _luma(restored), _luma(target)
    pixels = (1, 2, 3)
    stops = torch.log2((after.mean(pixels).clamp(min=0) + 0.01) / (before.mean(pixels) + 0.01))
    exposure = (stops.abs() - 0.3).relu()

    was_lit = degraded.amax(1, keepdim=True) >= 32 / 255
    black = ((20 / 255 - restored.amax(1, keepdim=True)).relu() * was_lit).mean(pixels)
    white = ((after - 246 / 255).relu() * (before < 240 / 255)).mean(pixels)

    patches = F.avg_pool2d((restored - degraded).abs().mean(1, keepdim=True), 8)
    clear_change = (patches.amax(pixels) - 3 / 255).relu() * ~has_weather

    lamps = ((245 / 255 - after).relu() * (wanted >= 250 / 255)).amax(pixels)
    # Signs are among the patches with the most contrast.
    contrast = torch.minimum(_patch_deviations(wanted), _patch_deviations(before))
    signs = ((contrast - _patch_deviations(_luma(restored.clamp(0, 1)))).relu() * (contrast > 0.2)).amax(pixels)
    # Left free, tuning puts blue haloes round lamps, which no limit would notice.
    tint = (torch.minimum(_tint(restored - degraded), _tint(restored - target)) - 6 / 255).relu()
    colour = tint.amax(pixels) + 10 * tint.mean(pixels)
    return (2 * colour + 2 * exposure + 200 * (black + white) + 5 * clear_change + lamps + 5 * signs).mean()
