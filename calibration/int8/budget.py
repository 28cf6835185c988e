"""INT8's budget: the error that costs a stated fall in PSNR, in the parity gate's measures.

An error of mean square T, added to a result that is M from the truth, lowers its PSNR by 10 log10(1 + T / M).
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from runtime.bundle import parity
from runtime.frames import Frame

DEFAULT_MAX_LOSS = 0.3
#: With no ground truth, the network is taken to score this PSNR. The higher it scores, the less error is allowed.
ASSUMED_PSNR = 35.0
#: A hard frame may have this many times T: networks are far from the truth there, so an error costs them less.
_HARD_FRAME_FACTOR = 4
#: The mean square that each PSNR may gain, as a multiple of T. Smooth errors are the visible ones, so they get less.
_SHARES_OF_SQUARE = {"psnr": 1, "pooled_psnr": 0.75, "worst_tile_psnr": 8}
#: The error in levels that each other measure may gain, as a multiple of the square root of T.
_MULTIPLES_OF_ROOT = {"largest_pooled_error": 6, "colour_shift": 0.75, "object_error": 3}
_LARGEST_LOSS = 50.0


def _mean_square(decibels: float) -> float:
    return 255**2 / 10 ** (decibels / 10)


@dataclass(frozen=True)
class Int8Budget:
    max_loss: float = DEFAULT_MAX_LOSS
    #: The network's own PSNR against the truth.
    quality: float = ASSUMED_PSNR

    @property
    def allowed_error(self) -> float:
        """T, as a mean square in levels."""
        return (10 ** (self.max_loss / 10) - 1) * _mean_square(self.quality)

    def measured_on(self, pairs: Sequence[tuple[Frame, Frame]]) -> Int8Budget:
        """A copy whose `quality` is measured on these (restored, clean) frames, if there are any."""
        return replace(self, quality=fmean(parity.psnr(*pair) for pair in pairs)) if pairs else self

    def for_frame(self, floor: Mapping[str, float], hard: bool) -> parity.Measures:
        """The limit of each measure on one frame. None is stricter than FP16's."""
        allowed = self.allowed_error * (_HARD_FRAME_FACTOR if hard else 1)
        budget = parity.budget_for(floor)
        for name, half_limit in budget.items():
            if name in _SHARES_OF_SQUARE:
                total = _mean_square(floor[name] - parity.MEASURES[name].margin) + _SHARES_OF_SQUARE[name] * allowed
                limit = min(half_limit, 10 * math.log10(255**2 / total))
            else:
                total = parity.MEASURES[name].factor * floor[name] + _MULTIPLES_OF_ROOT[name] * math.sqrt(allowed)
                limit = max(half_limit, total)
            budget[name] = round(limit, 3)
        return budget

    def loss_of(self, result: Mapping[str, float], floor: Mapping[str, float], hard: bool) -> float:
        """The smallest `max_loss` under which this result would pass."""
        low, high = 0.0, _LARGEST_LOSS
        for _ in range(20):
            middle = (low + high) / 2
            fails = parity.breaches("", result, replace(self, max_loss=middle).for_frame(floor, hard))
            low, high = (middle, high) if fails else (low, middle)
        return round(high, 3)
