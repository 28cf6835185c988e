"""Deciding, for one camera, when the weather is so clear that its frames need not be restored."""

from __future__ import annotations

#: So many frames in a row must be clear, and then only a frame with this many times the change ends the bypass.
_IN_A_ROW, _HYSTERESIS = 10, 2


class ClearBypass:
    def __init__(self, clear_below: float | None, probe_every: float) -> None:
        self._clear_below, self._probe_every = clear_below, probe_every
        self._clear_frames, self._next_probe = 0, 0.0

    @property
    def is_on(self) -> bool:
        return self._clear_frames >= _IN_A_ROW

    def skips(self, now: float) -> bool:
        """Once a probe is due, every frame is one, until the change of one is known."""
        return self.is_on and now < self._next_probe

    def saw(self, change: float, now: float) -> None:
        if self._clear_below is not None:
            is_clear = change < self._clear_below * (_HYSTERESIS if self.is_on else 1)
            self._clear_frames = self._clear_frames + 1 if is_clear else 0
            self._next_probe = now + self._probe_every

    def reset(self) -> None:
        self._clear_frames = 0
