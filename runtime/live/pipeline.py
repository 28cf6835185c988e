"""The live pipeline as its callers see it."""

from __future__ import annotations

import logging
import math
import os
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from runtime.backends.device_arrays import is_on_device, stream_handle, view_of
from runtime.camera import Camera, require_own_process
from runtime.errors import BundleError, FairweatherError
from runtime.frames import Size
from runtime.live.bypass import ClearBypass
from runtime.live.dispatch import Dispatch
from runtime.live.feed import Feed, Ticket
from runtime.live.host_frames import Frames, HostFrames, load_converter
from runtime.live.results import Result, Statistics
from runtime.restorer import Restorer

logger = logging.getLogger("fairweather.runtime")

MOST_CAMERAS = 32


class LivePipeline:
    def __init__(
        self,
        restorer: Restorer | Camera,
        deadline: float | None = None,
        queue_size: int = 2,
        in_flight: int | None = None,
        *,
        cameras: Sequence[str] = ("camera",),
        clear_below: float | None = None,
        probe_every: float = 0.5,
        most_change: float | None = None,
    ) -> None:
        """Times are in seconds, and changes in levels. docs/live.md describes each option."""
        if in_flight is None:
            in_flight = 2 if restorer.gpu and isinstance(restorer, Restorer) else 1
        if isinstance(restorer, Camera) and in_flight > 1:
            raise ValueError("a camera takes one frame at a time; for more in flight, pass the restorer itself")
        amounts = (deadline, clear_below, probe_every, most_change)
        if queue_size < 1 or in_flight < 1 or not all(x is None or x > 0 for x in amounts):
            raise ValueError("queue_size and in_flight must be at least 1, and a deadline and other limits above 0")
        if isinstance(cameras, str) or not 0 < len(set(cameras)) == len(cameras) <= MOST_CAMERAS:
            raise ValueError(f"cameras must be a list of 1 to {MOST_CAMERAS} different names, not {cameras!r}")
        self._pid, self._swapping = os.getpid(), threading.Lock()
        self._feeds = {name: Feed(ClearBypass(clear_below, probe_every)) for name in cameras}
        #: By size, and by whether they are on the GPU.
        self._frames: dict[tuple[Size, bool], Frames] = {}
        load_converter(restorer.formats)  # Now, and not with the first frame.
        self._opened = ExitStack()
        contexts = _contexts_of(restorer, in_flight, self._opened)
        self._dispatch = Dispatch(contexts, self._feeds, deadline, queue_size, most_change)

    def submit(
        self, frame: Any, timestamp: Any = None, camera: str | None = None, stream: Any = None, copy: bool = True
    ) -> None:
        """Queues a frame, and never waits for the backend. It is copied, so the camera may reuse its buffer.

        A device frame is copied on `stream`. `copy=False` is for a host frame that nothing will write to again.
        """
        now = time.monotonic()
        require_own_process(self._pid)
        name, context = self._name(camera), self._dispatch.contexts[0]
        on_device = not isinstance(frame, np.ndarray) and is_on_device(frame)
        if on_device:
            context.require_device_arrays()
            frame = view_of(frame, stream_handle(stream))
        if (kind := (context.shapes.size_of(frame), on_device)) not in self._frames:
            self._frames[kind] = _open_frames(context, *kind)
        frames = self._frames[kind]
        frame = frames.keep(frame, stream) if copy or on_device else frame
        self._dispatch.put(Ticket(name, kind, now, frames=frames, frame=frame, timestamp=timestamp))

    def get(self, timeout: float | None = None, camera: str | None = None) -> Result | None:
        """The next result, of any camera or of that one. None after `timeout`, or once all is finished and read."""
        require_own_process(self._pid)
        return self._dispatch.take(self._chosen(camera), math.inf if timeout is None else time.monotonic() + timeout)

    def __iter__(self) -> Iterator[Result]:
        return iter(self.get, None)

    def statistics(self, camera: str | None = None) -> Statistics:
        """Of all cameras together, or of that one."""
        require_own_process(self._pid)
        counts, ages = Counter[str](), list[float]()
        with self._dispatch.lock:
            for feed in self._chosen(camera):
                counts.update(feed.counts, pending=len(feed.tickets))
                ages += feed.ages
        return Statistics.of(counts, ages)

    def swap(self, bundle: str | Path | Restorer) -> None:
        """Goes over to another bundle, while frames flow. It is proved first; if that raises, the old one stays."""
        require_own_process(self._pid)
        with self._swapping, ExitStack() as opened:
            old = self._dispatch.contexts
            if not isinstance(bundle, Restorer):
                bundle = opened.enter_context(Restorer(bundle, old[0].backend, old[0].gpu.index if old[0].gpu else 0))
            self._require_like(bundle)
            self._dispatch.replace_contexts(_contexts_of(bundle, len(old), opened))
            retired, self._opened = self._opened, opened.pop_all()
            retired.close()

    def finish(self) -> None:
        """No more frames will come. Those already submitted can still be read."""
        require_own_process(self._pid)
        self._dispatch.finish()

    def close(self) -> None:
        """Finishes, and waits for the frames that are under way. If the backend hangs, they are given raw."""
        if os.getpid() != self._pid:
            return
        self.finish()
        if self._dispatch.drain():
            self._opened.close()
        else:
            logger.warning("The backend hangs, so the live pipeline closes without it")

    def __enter__(self) -> LivePipeline:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind and os.getpid() == self._pid:
            self._dispatch.abandon_waiting()
        self.close()

    def _name(self, camera: str | None) -> str:
        if camera is None and len(self._feeds) == 1:
            return next(iter(self._feeds))
        if camera not in self._feeds:
            raise FairweatherError(f"camera is {camera!r}, and must be one of {', '.join(map(repr, self._feeds))}")
        return camera

    def _chosen(self, camera: str | None) -> list[Feed]:
        return list(self._feeds.values()) if camera is None else [self._feeds[self._name(camera)]]

    def _require_like(self, new: Restorer) -> None:
        old, name = self._dispatch.contexts[0], new.bundle.path
        if (new.formats, new.scale, new.backend, new.gpu) != (old.formats, old.scale, old.backend, old.gpu):
            has, had = (f"{x.formats} at a scale of {x.scale}, on {x.backend}" for x in (new, old))
            raise BundleError(f"{name} has {has}, but this pipeline has {had}; start another pipeline for it")
        if missing := {size for size, _ in list(self._frames)} - set(new.sizes):
            raise BundleError(f"{name} lacks the size {min(missing)}, which a camera has; build it with that --size")


def _open_frames(context: Camera, size: Size, on_device: bool) -> Frames:
    if not on_device:
        return HostFrames(context.formats, size, context.scale)
    from runtime.live.device_frames import DeviceFrames

    assert context.gpu is not None
    return DeviceFrames(context.formats, size, context.scale, context.gpu)


def _contexts_of(restorer: Restorer | Camera, count: int, opened: ExitStack) -> list[Camera]:
    if isinstance(restorer, Camera):
        return [restorer]
    return [opened.enter_context(restorer.camera()) for _ in range(count)]
