"""How long the backend takes for a frame of each kind, from its last few."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Hashable

_KEPT = 12


class _Recent:
    def __init__(self) -> None:
        self.times: deque[float] = deque(maxlen=_KEPT)
        self.usual: float | None = None
        self.when = -math.inf


class FrameTimes:
    """Alone, and beside another frame: two that share a GPU each take longer. An unknown time is taken to be short."""

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self._recent: dict[tuple[Hashable, bool], _Recent] = defaultdict(_Recent)

    def add(self, kind: Hashable, seconds: float, shared: bool, now: float) -> None:
        recent = self._recent[kind, shared]
        has_recovered = seconds < 0.9 * self._deadline < (recent.usual or 0) and seconds < 0.8 * (recent.usual or 0)
        if has_recovered or self._is_stale(recent, now):
            recent.times.clear()
        recent.times.append(seconds)
        # Above the median, so that few frames miss by a little, and below the worst, so that one stall stops none.
        recent.usual, recent.when = sorted(recent.times)[int((0.9 if shared else 0.7) * (len(recent.times) - 1))], now

    def alone(self, kind: Hashable) -> float:
        alone, shared = (self._recent[kind, x].usual for x in (False, True))
        return (shared or 0) / 2 if alone is None else min(alone, shared or math.inf)

    def shared(self, kind: Hashable, now: float) -> float:
        recent = self._recent[kind, True]
        return self.alone(kind) if recent.usual is None or self._is_stale(recent, now) else 1.05 * recent.usual

    def _is_stale(self, recent: _Recent, now: float) -> bool:
        return now > recent.when + 64 * self._deadline
