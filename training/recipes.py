"""How a network is trained, and the recipes that have names."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal

#: A part of the two-stage network.
Stage = Literal["particles", "veil"]


@dataclass(frozen=True)
class Recipe:
    #: A name in `networks.PRESETS`.
    network: str
    #: The weight of each term, by its name in `losses.TERMS`, or "perceptual".
    loss: dict[str, float]
    learning_rate: float
    epochs: int
    #: The number of crops in a step, over all processes together.
    batch: int
    #: Each step takes square crops with one of these sides.
    crops: tuple[int, ...] = (256,)
    #: The epochs after which the rate is halved. With none, it follows a cosine to zero.
    halve_after: tuple[int, ...] = ()
    warm_up_steps: int = 0
    optimiser: Literal["adam", "muon"] = "adam"
    #: The weight of the difference between the results for two nearly equal inputs, which the sorts amplify.
    steadiness: float = 0.0
    seed: int = 0
    #: The weight of the difference between the network's result and its coarse lowering's.
    agreement: float | None = None
    #: The number of pixels in a deployed frame, which sets the coarse lowering's strides.
    agreement_pixels: int | None = None
    #: The run ends after this time, in place of the epochs.
    minutes: float | None = None
    #: Only this part is trained, and only on its own weather.
    stage: Stage | None = None

    def share_done(self, step: int, steps_per_epoch: int, seconds: float = 0) -> float:
        return min(1.0, seconds / (60 * self.minutes) if self.minutes else step / (self.epochs * steps_per_epoch))

    def rate_factor(self, step: int, steps_per_epoch: int, seconds: float = 0) -> float:
        warmth = min(1.0, (step + 1) / (self.warm_up_steps + 1))
        if self.halve_after:
            return warmth * 0.5 ** sum(step >= epoch * steps_per_epoch for epoch in self.halve_after)
        return warmth * (1 + math.cos(math.pi * self.share_done(step, steps_per_epoch, seconds))) / 2


_MULTI_WEATHER = Recipe(
    network="removeweather-paper",
    loss={"smooth_l1": 1, "perceptual": 0.04, "fft_mse": 0.004},
    learning_rate=2e-4,
    epochs=350,
    batch=32,
    halve_after=(100, 150),
)

_STARTER = Recipe(
    network="compact-histoformer",
    loss={"rmse": 1},
    learning_rate=1.5e-3,
    epochs=200,
    batch=4,
    crops=(96, 96, 128, 128, 128, 160, 224),
    warm_up_steps=200,
    optimiser="muon",
)

_PARTICLES = replace(
    _STARTER,
    network="two-stage",
    stage="particles",
    loss={"rmse": 1, "worst_patch": 0.05},
    crops=(96, 96, 96, 128, 128, 176),
    minutes=90,
)

#: For `training.distil`, which gives the network, the time and, in retuning, the weight of agreement.
DISTILLING = _STARTER
RETUNING = replace(
    _STARTER,
    learning_rate=5e-4,
    batch=1,
    crops=(64, 64, 96, 96, 160),
    warm_up_steps=10,
    optimiser="adam",
)

#: For `training.tune`. The detector's loss and the harms are added to this one.
TUNING = Recipe(
    network="enhancer",
    loss={"rmse": 0.5},
    learning_rate=3e-3,
    epochs=1,
    batch=8,
    crops=(192, 192, 256, 256, 320),
    warm_up_steps=20,
    optimiser="muon",
    minutes=20,
)

RECIPES = {
    "multi-weather": _MULTI_WEATHER,
    "multi-weather-released": replace(
        _MULTI_WEATHER, network="removeweather", loss={"smooth_l1": 1, "perceptual": 0.04, "fft_l1": 0.004}
    ),
    "dehazer": Recipe(network="local-global", loss={"mse": 1, "ssim": 1}, learning_rate=1e-4, epochs=10, batch=4),
    "starter": _STARTER,
    "steady": replace(_STARTER, learning_rate=1e-3, epochs=36, warm_up_steps=50, steadiness=3, seed=1),
    "particles": _PARTICLES,
    "particles-coarse": replace(
        _PARTICLES, learning_rate=2e-4, warm_up_steps=20, agreement=1, agreement_pixels=1280 * 720, minutes=8, seed=2
    ),
    "veil": replace(_PARTICLES, stage="veil", crops=(96,), batch=8, minutes=40),
}
