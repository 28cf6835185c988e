"""How long work of each kind takes: one figure for each, which decays until the work is timed again."""

from __future__ import annotations

from collections.abc import Hashable

#: In seconds. Work that was too slow for its deadline is soon thought quick enough to try again.
_HALF_LIFE = 0.5


class Estimates:
    def __init__(self) -> None:
        #: The seconds, and when they were measured.
        self._known: dict[Hashable, tuple[float, float]] = {}

    def add(self, kind: Hashable, seconds: float, now: float) -> None:
        """A quick time is believed at once. A slow one may be a stall, and counts half."""
        before, _ = self._known.get(kind, (seconds, now))
        self._known[kind] = min(seconds, (before + seconds) / 2), now

    def last(self, kind: Hashable) -> float:
        """Before any decay. Work that was never timed is taken to be quick."""
        return self._known.get(kind, (0, 0))[0]

    def of(self, kind: Hashable, now: float) -> float:
        seconds, when = self._known.get(kind, (0, now))
        return seconds * 0.5 ** (max(0, now - when) / _HALF_LIFE)
