"""Is a change beyond chance? A paired bootstrap, in which each resample takes the same frames on both sides."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from detection.matches import Matches, Weights

RESAMPLES = 1000
#: With fewer independent frames than this, a bootstrap's interval is far too narrow.
FEWEST_GROUPS = 10
#: A change must be 2.8 standard errors to be found four times in five; half an interval is 1.96 of them.
_POWER = 2.8 / 1.96


@dataclass(frozen=True)
class Change:
    """A gain is positive. `low` and `high` bound its 95% interval."""

    value: float
    low: float
    high: float
    frames: int
    #: How many independent units were resampled: frames, or stretches of video.
    groups: int

    @property
    def has_interval(self) -> bool:
        return self.groups >= FEWEST_GROUPS

    @property
    def word(self) -> Literal["helps", "harms", "cannot tell"]:
        if not self.has_interval or self.low <= 0 <= self.high:
            return "cannot tell"
        return "helps" if self.low > 0 else "harms"

    @property
    def frames_needed(self) -> int | None:
        """About how many frames in all would tell a change of this size. None if it is told, or there is none.

        With too few for an interval, it is the number that would give one.
        """
        if self.word != "cannot tell" or not self.value:
            return None
        widest_side = max(self.high - self.value, self.value - self.low)
        factor = (_POWER * widest_side / self.value) ** 2 if self.has_interval else FEWEST_GROUPS / self.groups
        needed = math.ceil(self.frames * factor)
        step = 10 ** max(0, len(str(needed)) - 2)
        return math.ceil(needed / step) * step


def paired_change(
    difference: Callable[[Weights], float], frames: int, groups: Sequence[Hashable] | None = None
) -> Change:
    """`difference` gives the change when each frame is counted so many times.

    Frames of one group are drawn together. Neighbours in a video must share one, as they are near-copies.
    """
    numbers: dict[Hashable, int] = {}
    group_of = np.array([numbers.setdefault(group, len(numbers)) for group in groups or range(frames)])
    count, rng = len(numbers), np.random.default_rng(0)
    draws = (np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(RESAMPLES))
    low, high = np.quantile([difference(draw[group_of]) for draw in draws], (0.025, 0.975)).tolist()
    return Change(float(difference(np.ones(frames, int))), low, high, frames, count)


def ap50_change(before: Matches, after: Matches, groups: Sequence[Hashable] | None = None) -> Change:
    """In points, of which AP has 100."""
    return paired_change(lambda weights: 100 * (after.ap50(weights) - before.ap50(weights)), before.frames, groups)


def verdict(name: str, change: Change, against: str = "no restoration", unit: str = "points of AP50") -> str:
    """Such as "starter helps, against no restoration: +3.5 points of AP50 (228 frames; 95% interval ...)"."""
    opening = f"{name} {change.word}" if change.word != "cannot tell" else f"Cannot tell whether {name} helps"
    interval = f"95% interval {change.low:+.1f} to {change.high:+.1f}"
    if not change.has_interval:
        interval = "too few for an interval"
    frames = f"{change.frames:,} frame{'s' * (change.frames != 1)}"
    if change.groups < change.frames:
        frames += f" in {change.groups:,} stretch{'es' * (change.groups != 1)}"
    sentence = f"{opening}, against {against}: {change.value:+.1f} {unit} ({frames}; {interval})."
    if change.frames_needed and not change.has_interval:
        return f"{sentence} It takes at least {change.frames_needed:,} such frames to tell."
    if change.frames_needed:
        return f"{sentence} About {change.frames_needed:,} such frames would tell a change of this size."
    if change.low == change.high == 0:
        return f"{sentence} Both score the same on these frames."
    return sentence
