"""One camera's frames, where none may be skipped. Threads may work on several at once, with the same results."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Any, Literal

from runtime.backends.field_runner import FieldRunner
from runtime.camera import Camera
from runtime.video.memory import KeptField, keep_field
from runtime.video.options import VideoOptions
from runtime.video.scenes import Timeline
from runtime.video.shot import Restoration, Shot

#: Lends a camera for one frame.
Cameras = Callable[[], AbstractContextManager[Camera]]


class _Baton:
    """What a frame hands to the next: first its place on the timeline, and later the kept field."""

    def __init__(self) -> None:
        self.is_placed = threading.Event()
        self.kept: Future[KeptField | None] = Future()


class Track:
    def __init__(self, cameras: Cameras, runner: FieldRunner | None, options: VideoOptions) -> None:
        self.cameras, self.runner, self.options = cameras, runner, options
        self.timeline = Timeline(options.every)
        self._last = _Baton()
        self._last.is_placed.set()
        self._last.kept.set_result(None)

    def turn(self, seconds: float) -> Turn:
        """For the next frame. Turns must be begun in the order that they were taken in, and each must be ended."""
        before, self._last = self._last, _Baton()
        return Turn(self, seconds, before, self._last)


class Turn:
    def __init__(self, track: Track, seconds: float, before: _Baton, own: _Baton) -> None:
        self._track, self._seconds, self._before, self._own = track, seconds, before, own
        self.status: Literal["restored", "carried"] = "restored"
        self.change: float | None = None

    def run(self, shot: Shot) -> Any:
        track = self._track
        if not track.options.keeps_field:
            return shot.finish(track.runner, self._restore(shot), None)

        self._before.is_placed.wait()
        moment, is_for_network = track.timeline.add(shot.glance, shot.size, self._seconds)
        self._own.is_placed.set()

        if not is_for_network:
            kept = self._before.kept.result()
            field = kept.carried_to(moment) if kept else None
            if field is not None:  # There is none if the network failed on the frame that was to give it.
                self._own.kept.set_result(kept)
                self.status = "carried"
                return shot.carry(track.runner, field)

        restoration = self._restore(shot)
        assert restoration.field is not None
        kept = keep_field(self._before.kept.result(), restoration.field, moment, track.options.smooth)
        self._own.kept.set_result(kept)
        return shot.finish(track.runner, restoration, kept.smoothed)

    def end(self) -> None:
        """Lets later frames go on, whether or not this one gave a result."""
        if self._track.options.keeps_field and not self._own.kept.done():
            self._before.is_placed.wait()
            self._own.is_placed.set()
            self._own.kept.set_result(self._before.kept.result())

    def _restore(self, shot: Shot) -> Restoration:
        with self._track.cameras() as camera:
            restoration = shot.restore(camera, self._track.options.keeps_field)
        self.change = restoration.change
        return restoration
