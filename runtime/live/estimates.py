"""How long work of each kind takes: one figure for each, which decays until the work is timed again."""

from __future__ import annotations

from collections.abc import Hashable

#: In seconds. A figure holds for a while and then decays, so that work which was too slow is soon tried again.
_HOLDS, _HALF_LIFE = 0.5, 0.25
#: Ordinary times differ by less than this factor.
_SPREAD = 1.25


class Estimates:
    def __init__(self) -> None:
        #: The seconds, and when they were measured.
        self._known: dict[Hashable, tuple[float, float]] = {}

    def add(self, kind: Hashable, seconds: float, now: float) -> None:
        """A slow time may be a stall, and counts half. One far quicker than the last shows that a stall is over."""
        before, _ = self._known.get(kind, (seconds, now))
        self._known[kind] = min(_SPREAD * seconds, (before + seconds) / 2), now

    def last(self, kind: Hashable) -> float:
        """Before any decay. Work that was never timed is taken to be quick."""
        return self._known.get(kind, (0, 0))[0]

    def of(self, kind: Hashable, now: float) -> float:
        seconds, when = self._known.get(kind, (0, now))
        return seconds * 0.5 ** (max(0, now - when - _HOLDS) / _HALF_LIFE)
