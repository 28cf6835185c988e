"""The live pipeline's threads: one for each frame in flight, and one for each camera's raw frames."""

from __future__ import annotations

import logging
import math
import os
import threading
import time
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, cast

import numpy as np

from runtime.backends.device_arrays import is_on_device, stream_handle, view_of
from runtime.camera import Camera, require_own_process
from runtime.errors import BundleError, FairweatherError, NonFiniteError
from runtime.frames import Size
from runtime.live.bypass import ClearBypass
from runtime.live.feed import Feed, Ticket
from runtime.live.host_frames import Frames, HostFrames
from runtime.live.results import Result, Statistics, Status
from runtime.live.scheduler import Scheduler
from runtime.restorer import Restorer

logger = logging.getLogger("fairweather.runtime")

MOST_CAMERAS = 32


def _wait(condition: threading.Condition, until: float) -> None:
    condition.wait(min(until - time.monotonic(), threading.TIMEOUT_MAX))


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
        self._queue_size, self._most_unread, self._most_change = queue_size, queue_size + in_flight, most_change
        self._pid, self._finished, self._swapping = os.getpid(), False, threading.Lock()
        self._lock = lock = threading.RLock()
        self._has_work, self._has_results = threading.Condition(lock), threading.Condition(lock)
        self._feeds = {x: Feed(ClearBypass(clear_below, probe_every), threading.Condition(lock)) for x in cameras}
        self._scheduler = Scheduler(cameras, deadline, in_flight)
        self._frames: dict[Hashable, Frames] = {}
        #: What this pipeline opened; each worker's execution context; and the one that each is running a frame on.
        self._opened = ExitStack()
        self._contexts = _contexts_of(restorer, in_flight, self._opened)
        self._busy: list[Camera | None] = [None] * in_flight
        for slot in range(in_flight):
            threading.Thread(target=self._restore_frames, args=(slot,), daemon=True).start()
        for feed in self._feeds.values():
            threading.Thread(target=self._make_raw_frames, args=(feed,), daemon=True).start()

    def submit(
        self, frame: Any, timestamp: Any = None, camera: str | None = None, stream: Any = None, copy: bool = True
    ) -> None:
        """Queues a frame, and never waits for the backend. It is copied, so the camera may reuse its buffer.

        A device frame is copied on `stream`. `copy=False` is for a host frame that nothing will write to again.
        """
        now = time.monotonic()
        require_own_process(self._pid)
        feed = self._feeds[name := self._name(camera)]
        on_device = not isinstance(frame, np.ndarray) and is_on_device(frame)
        if on_device:
            self._contexts[0].require_device_arrays()
            frame = view_of(frame, stream_handle(stream))
        if (kind := (self._contexts[0].shapes.size_of(frame), on_device)) not in self._frames:
            self._frames[kind] = self._open_frames(*kind)
        frames = self._frames[kind]
        frame = frames.keep(frame, stream) if copy or on_device else frame
        with self._lock:
            if self._finished:
                raise FairweatherError("this pipeline takes no more frames")
            index = feed.counts["submitted"]
            feed.tickets.append(
                ticket := Ticket(name, kind, now, frames=frames, frame=frame, index=index, timestamp=timestamp)
            )
            feed.counts["submitted"] += 1
            if feed.bypass.skips(now):
                self._settle(ticket, "clear")
                return
            self._scheduler.submit(ticket)
            if len(waiting := self._scheduler.waiting(name)) > self._queue_size:
                self._scheduler.withdraw(oldest := waiting[0])
                feed.drop(cast(Ticket, oldest))
                self._has_results.notify_all()
            self._has_work.notify_all()
            feed.changed.notify()

    def get(self, timeout: float | None = None, camera: str | None = None) -> Result | None:
        """The next result, of any camera or of that one. None after `timeout`, or once all is finished and read."""
        require_own_process(self._pid)
        give_up, feeds = math.inf if timeout is None else time.monotonic() + timeout, self._chosen(camera)
        with self._lock:
            while True:
                firsts = [feed.tickets[0] for feed in feeds if feed.tickets]
                if ready := [ticket for ticket in firsts if ticket.result is not None]:
                    break
                if time.monotonic() >= give_up or (self._finished and not firsts):
                    return None
                _wait(self._has_results, give_up)
            feed = self._feeds[min(ready, key=lambda ticket: ticket.submitted).camera]
            ticket = feed.tickets.popleft()
            assert ticket.status is not None
            feed.counts[ticket.status] += 1
            feed.ages.append(time.monotonic() - ticket.submitted)
            if feed.tickets or self._finished:
                self._has_results.notify_all()
        return Result(
            ticket.result, ticket.index, ticket.timestamp, ticket.status, ticket.detail, ticket.camera, ticket.change
        )

    def __iter__(self) -> Iterator[Result]:
        return iter(self.get, None)

    def statistics(self, camera: str | None = None) -> Statistics:
        """Of all cameras together, or of that one."""
        require_own_process(self._pid)
        counts, ages = Counter[str](), list[float]()
        with self._lock:
            for feed in self._chosen(camera):
                counts.update(feed.counts, pending=len(feed.tickets))
                ages += feed.ages
        return Statistics.of(counts, ages)

    def swap(self, bundle: str | Path | Restorer) -> None:
        """Goes over to another bundle, while frames flow. It is proved first; if that raises, the old one stays."""
        require_own_process(self._pid)
        with self._swapping, ExitStack() as opened:
            old = self._contexts
            if not isinstance(bundle, Restorer):
                bundle = opened.enter_context(Restorer(bundle, old[0].backend, old[0].gpu.index if old[0].gpu else 0))
            self._require_like(bundle)
            new = _contexts_of(bundle, len(old), opened)
            with self._lock:
                if self._finished:
                    raise FairweatherError("this pipeline takes no more frames")
                retired, self._opened, self._contexts = self._opened, opened.pop_all(), new
                self._scheduler.forget_times()
                for feed in self._feeds.values():
                    feed.bypass.reset()
                self._has_results.wait_for(lambda: not set(old) & set(self._busy), old[0].patience)
            retired.close()

    def finish(self) -> None:
        """No more frames will come. Those already submitted can still be read."""
        require_own_process(self._pid)
        with self._lock:
            self._finished = True
            for condition in (self._has_work, self._has_results, *(feed.changed for feed in self._feeds.values())):
                condition.notify_all()

    def close(self) -> None:
        """Finishes, and waits for the frames that are under way. If the backend hangs, they are given raw."""
        if os.getpid() != self._pid:
            return
        self.finish()
        with self._lock:
            while (left := self._work_left()) and self._has_results.wait_for(
                lambda: self._work_left() < left, self._contexts[0].patience
            ):
                pass
            self._give_up(self._unsettled(), "the pipeline was closed while the backend hung")
            if any(self._busy):
                logger.warning("The backend hangs, so the live pipeline closes without it")
                return
        self._opened.close()

    def __enter__(self) -> LivePipeline:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind and os.getpid() == self._pid:
            with self._lock:
                self._give_up([x for x in self._unsettled() if x.started is None], "the pipeline was interrupted")
        self.close()

    def _name(self, camera: str | None) -> str:
        if camera is None and len(self._feeds) == 1:
            return next(iter(self._feeds))
        if camera not in self._feeds:
            raise FairweatherError(f"camera is {camera!r}, and must be one of {', '.join(map(repr, self._feeds))}")
        return camera

    def _chosen(self, camera: str | None) -> list[Feed]:
        return list(self._feeds.values()) if camera is None else [self._feeds[self._name(camera)]]

    def _open_frames(self, size: Size, on_device: bool) -> Frames:
        context = self._contexts[0]
        if not on_device:
            return HostFrames(context.formats, size, context.scale)
        from runtime.live.device_frames import DeviceFrames

        assert context.gpu is not None
        return DeviceFrames(context.formats, size, context.scale, context.gpu)

    def _require_like(self, new: Restorer) -> None:
        old, name = self._contexts[0], new.bundle.path
        if (new.formats, new.scale, new.backend, new.gpu) != (old.formats, old.scale, old.backend, old.gpu):
            has, had = (f"{x.formats} at a scale of {x.scale}, on {x.backend}" for x in (new, old))
            raise BundleError(f"{name} has {has}, but this pipeline has {had}; start another pipeline for it")
        if missing := {size for size, _ in cast(list[tuple[Size, bool]], list(self._frames))} - set(new.sizes):
            raise BundleError(f"{name} lacks the size {min(missing)}, which a camera has; build it with that --size")

    def _unsettled(self) -> list[Ticket]:
        return [ticket for feed in self._feeds.values() for ticket in feed.tickets if ticket.status is None]

    def _work_left(self) -> int:
        return sum(ticket.started is None for ticket in self._unsettled()) + sum(map(bool, self._busy))

    def _give_up(self, tickets: list[Ticket], reason: str) -> None:
        for ticket in tickets:
            self._settle(ticket, "error", reason)

    def _settle(self, ticket: Ticket, status: Status, detail: str = "") -> None:
        feed = self._feeds[ticket.camera]
        if ticket in self._scheduler.waiting(ticket.camera):
            self._scheduler.withdraw(ticket)
        ticket.status, ticket.detail = status, detail
        for unread in [x for x in feed.tickets if x.status][: -self._most_unread]:
            feed.drop(unread)
        self._has_results.notify_all()
        if status != "restored" or self._finished:
            feed.changed.notify()
        if self._finished:
            self._has_work.notify_all()

    def _restore_frames(self, slot: int) -> None:
        while started := self._start_a_frame(slot):
            ticket, context = started
            status: Status = "restored"
            restored, change, detail = None, None, ""
            try:
                restored = ticket.frames.restore(context, ticket.frame)
                change = ticket.frames.change(ticket.frame, restored)
            except Exception as error:  # Whatever it was, the vehicle still needs a frame.
                status, detail = "non-finite" if isinstance(error, NonFiniteError) else "error", str(error)
            with self._lock:
                now, bypass, self._busy[slot] = time.monotonic(), self._feeds[ticket.camera].bypass, None
                self._scheduler.finish(ticket, now, is_timed=change is not None and context in self._contexts)
                if change is not None:
                    bypass.saw(change, now)
                    is_over = self._most_change is not None and change > self._most_change
                    status = (
                        "over-limit"
                        if is_over
                        else "clear"
                        if bypass.is_on
                        else "late"
                        if now >= ticket.due
                        else status
                    )
                if ticket.status is None:
                    ticket.restored, ticket.change = restored if status == "restored" else None, change
                    self._settle(ticket, status, detail)
                self._has_results.notify_all()
                self._has_work.notify_all()

    def _start_a_frame(self, slot: int) -> tuple[Ticket, Camera] | None:
        with self._lock:
            while not (job := self._scheduler.start(time.monotonic())):
                if self._finished and not any(map(self._scheduler.waiting, self._feeds)):
                    return None
                _wait(self._has_work, self._scheduler.ask_again)
            self._busy[slot] = context = self._contexts[slot]
            return cast(Ticket, job), context

    def _make_raw_frames(self, feed: Feed) -> None:
        while ticket := self._next_for_raw(feed):
            start, raw = time.monotonic(), None
            try:
                raw = ticket.frames.raw(ticket.frame)
            except Exception as error:  # The GPU has failed altogether, or memory has run out.
                logger.error(f"Frame {ticket.index} of {ticket.camera} is lost: {error}")
            with self._lock:
                feed.conversions[ticket.kind].append(time.monotonic() - start)
                ticket.raw = raw
                if raw is None and ticket.status is None:
                    self._settle(ticket, "error")
                if ticket.result is None and raw is None and ticket in feed.tickets:
                    feed.drop(ticket)
                self._has_results.notify_all()

    def _next_for_raw(self, feed: Feed) -> Ticket | None:
        """Meanwhile it marks each frame that can no longer be restored in time."""
        with self._lock:
            while True:
                now, wake = time.monotonic(), math.inf
                for ticket in [x for x in feed.tickets if x.status is None]:
                    lost = self._scheduler.last_start(ticket) if ticket.started is None else ticket.due
                    if now >= lost:
                        self._settle(ticket, "clear" if feed.bypass.is_on else "late")
                    else:
                        wake = min(wake, lost)
                first = min(feed.tickets, key=feed.time_for_raw, default=None)
                if first and (wake := min(wake, feed.time_for_raw(first))) <= now:
                    return first
                if self._finished and all(ticket.result is not None for ticket in feed.tickets):
                    return None
                _wait(feed.changed, wake)


def _contexts_of(restorer: Restorer | Camera, count: int, opened: ExitStack) -> list[Camera]:
    if isinstance(restorer, Camera):
        return [restorer]
    return [opened.enter_context(restorer.camera()) for _ in range(count)]
