"""One camera's frames in order, a call for each."""

from __future__ import annotations

import math
import threading
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from runtime.camera import Camera
from runtime.frames import Size
from runtime.restorer import Restorer
from runtime.video.host_frames import HostFrames
from runtime.video.mask import Mask
from runtime.video.options import video_options
from runtime.video.shot import PlacedMask, Shot, checked_frame, open_frames
from runtime.video.track import Track


@dataclass(frozen=True)
class VideoResult:
    #: In the bundle's output format, and on the GPU if it came from there.
    frame: Any
    status: Literal["restored", "carried"]
    #: How much the network changed the frame, in levels. None for a carried one.
    change: float | None


class VideoRestorer:
    """Keeps one camera's field from call to call. It closes with its restorer. docs/video.md describes the options."""

    def __init__(
        self, restorer: Restorer | Camera, smooth: float | None = None, every: int = 1, mask: str | Path | None = None
    ) -> None:
        self._camera = camera = restorer.camera() if isinstance(restorer, Restorer) else restorer
        self._mask = None if mask is None else Mask(mask)
        options = video_options(camera, smooth, every, mask is not None)
        self.smooth, self.every = options.smooth, options.every
        self._track = Track(lambda: nullcontext(camera), camera.field_runner, options)
        self._frames: dict[Size, tuple[HostFrames, PlacedMask | None]] = {}
        self._lock = threading.Lock()

    def __call__(self, frame: Any, seconds: float, stream: Any = None) -> VideoResult:
        """`seconds` is the frame's time, by any clock. `frame` and `stream` are as for a restorer."""
        if not math.isfinite(seconds):
            raise ValueError(f"seconds must be a finite number, not {seconds!r}")
        frame, size = checked_frame(self._camera, frame, stream)
        with self._lock:
            frames, mask = self._frames_at(size)
            shot = Shot(frames, frame if isinstance(frame, np.ndarray) else frames.keep(frame, stream), mask)
            turn = self._track.turn(seconds)
            try:
                return VideoResult(turn.run(shot), turn.status, turn.change)
            finally:
                turn.end()

    def _frames_at(self, size: Size) -> tuple[HostFrames, PlacedMask | None]:
        if size not in self._frames:
            frames, mask = open_frames(self._camera, size), None
            if self._mask:
                self._mask.require_size(size)
                mask = PlacedMask(self._mask.hidden, frames)
            self._frames[size] = frames, mask
        return self._frames[size]
