"""The live pipeline's threads, and the frames that they share under one lock.

There is a thread for each frame in flight, and a few that make raw frames.
"""

from __future__ import annotations

import logging
import math
import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import cast

from runtime.camera import Camera
from runtime.errors import FairweatherError, NonFiniteError
from runtime.live.feed import Feed, Ticket
from runtime.live.raw_timing import RawTiming
from runtime.live.results import Result, Status
from runtime.live.scheduler import Scheduler

logger = logging.getLogger("fairweather.runtime")


def _wait(condition: threading.Condition, until: float) -> None:
    condition.wait(min(until - time.monotonic(), threading.TIMEOUT_MAX))


class Dispatch:
    def __init__(
        self,
        contexts: list[Camera],
        feeds: Mapping[str, Feed],
        deadline: float | None,
        queue_size: int,
        most_change: float | None,
    ) -> None:
        self.contexts, self.feeds, self.lock = contexts, feeds, threading.RLock()
        self._queue_size, self._most_unread, self._most_change = queue_size, queue_size + len(contexts), most_change
        self._for_backend, self._for_raw, self._for_caller = (threading.Condition(self.lock) for _ in range(3))
        self._scheduler, self._is_finished = Scheduler(feeds, deadline, len(contexts)), False
        #: The execution context that each thread is running a frame on.
        self._busy: list[Camera | None] = [None] * len(contexts)
        raw_threads = min(1 + len(feeds), len(os.sched_getaffinity(0)))
        self._raw_timing = RawTiming(raw_threads)
        for slot in range(len(contexts)):
            threading.Thread(target=self._restore_frames, args=(slot,), daemon=True).start()
        for _ in range(raw_threads):
            threading.Thread(target=self._make_raw_frames, daemon=True).start()

    def put(self, ticket: Ticket) -> None:
        with self.lock:
            self._require_unfinished()
            feed, waiting = self.feeds[ticket.camera], self._scheduler.waiting(ticket.camera)
            ticket.index = feed.counts["submitted"]
            feed.counts["submitted"] += 1
            feed.tickets.append(ticket)
            if feed.bypass.skips(ticket.submitted):
                self._settle(ticket, "clear")
            else:
                self._scheduler.submit(ticket)
            if len(waiting) > self._queue_size:
                feed.drop(cast(Ticket, waiting[0]))
                self._scheduler.withdraw(waiting[0])
            self._wake_all()

    def take(self, feeds: Sequence[Feed], give_up: float) -> Result | None:
        with self.lock:
            while True:
                next_late, firsts = self._mark_late(), [feed.tickets[0] for feed in feeds if feed.tickets]
                if ready := [ticket for ticket in firsts if ticket.is_ready]:
                    self._for_caller.notify_all()
                    return self.feeds[min(ready, key=lambda x: x.submitted).camera].deliver(time.monotonic())
                if time.monotonic() >= give_up or (self._is_finished and not firsts):
                    return None
                _wait(self._for_caller, min(give_up, next_late))

    def replace_contexts(self, contexts: list[Camera]) -> None:
        """It returns when the old ones have ended their frames."""
        with self.lock:
            self._require_unfinished()
            old, self.contexts = self.contexts, contexts
            self._scheduler.forget_times()
            for feed in self.feeds.values():
                feed.bypass.reset()
            self._for_caller.wait_for(lambda: not set(old) & set(self._busy), old[0].patience)

    def finish(self) -> None:
        with self.lock:
            self._is_finished = True
            self._wake_all()

    def abandon_waiting(self) -> None:
        with self.lock:
            for ticket in [x for x in self._tickets() if x.status is None and x.started is None]:
                self._settle(ticket, "error", "the pipeline was interrupted")

    def drain(self) -> bool:
        """Waits as long as frames keep ending. Whether all did."""
        with self.lock:
            while left := self._work_left():
                if not self._for_caller.wait_for(lambda: self._work_left() < left, self.contexts[0].patience):
                    for ticket in [x for x in self._tickets() if x.status is None]:
                        self._settle(ticket, "error", "the pipeline was closed while the backend hung")
                    return False
        return True

    def _require_unfinished(self) -> None:
        if self._is_finished:
            raise FairweatherError("this pipeline takes no more frames")

    def _tickets(self) -> Iterator[Ticket]:
        return (ticket for feed in self.feeds.values() for ticket in feed.tickets)

    def _work_left(self) -> int:
        return sum(len(self._scheduler.waiting(name)) for name in self.feeds) + sum(map(bool, self._busy))

    def _wake_all(self) -> None:
        self._for_backend.notify_all()
        self._for_caller.notify_all()
        self._for_raw.notify()  # It wakes the next if it finds work.

    def _settle(self, ticket: Ticket, status: Status, detail: str = "") -> None:
        feed = self.feeds[ticket.camera]
        if ticket in self._scheduler.waiting(ticket.camera):
            self._scheduler.withdraw(ticket)
        ticket.status, ticket.detail = status, detail
        for unread in [x for x in feed.tickets if x.status][: -self._most_unread]:
            feed.drop(unread)
        self._wake_all()

    def _mark_late(self) -> float:
        """Each frame that can no longer be restored in time. Returns when the next will be."""
        now, soonest = time.monotonic(), math.inf
        for ticket in [x for x in self._tickets() if x.status is None]:
            if now >= (lost := self._scheduler.last_start(ticket) if ticket.started is None else ticket.due):
                self._settle(ticket, "clear" if self.feeds[ticket.camera].bypass.is_on else "late")
            else:
                soonest = min(soonest, lost)
        return soonest

    def _restore_frames(self, slot: int) -> None:
        while started := self._start(slot):
            ticket, context = started
            restored = change = fault = None
            try:
                restored = ticket.frames.restore(context, ticket.frame)
                change = ticket.frames.change(ticket.frame, restored)
            except Exception as error:  # Whatever it was, the vehicle still needs a frame.
                fault = error
            with self.lock:
                now, self._busy[slot] = time.monotonic(), None
                self._scheduler.finish(ticket, now, is_timed=not fault and context in self.contexts)
                status = self._judge(ticket, change, fault, now)
                if ticket.status is None:
                    ticket.restored, ticket.change = restored, change
                    self._settle(ticket, status, str(fault or ""))
                self._wake_all()

    def _start(self, slot: int) -> tuple[Ticket, Camera] | None:
        with self.lock:
            while not (job := self._scheduler.start(time.monotonic())):
                if self._is_finished and not any(map(self._scheduler.waiting, self.feeds)):
                    return None
                _wait(self._for_backend, self._scheduler.ask_again)
            self._busy[slot] = context = self.contexts[slot]
            self._for_backend.notify_all()
            self._for_raw.notify()
            return cast(Ticket, job), context

    def _judge(self, ticket: Ticket, change: float | None, fault: Exception | None, now: float) -> Status:
        if change is None:
            return "non-finite" if isinstance(fault, NonFiniteError) else "error"
        (bypass := self.feeds[ticket.camera].bypass).saw(change, now)
        if self._most_change is not None and change > self._most_change:
            return "over-limit"
        return "clear" if bypass.is_on else "late" if now >= ticket.due else "restored"

    def _make_raw_frames(self) -> None:
        while ticket := self._begin_raw():
            start, processor_start, raw = time.monotonic(), time.thread_time(), None
            try:
                raw = ticket.frames.raw(ticket.frame)
            except Exception as error:  # The GPU has failed altogether, or memory has run out.
                logger.error(f"Frame {ticket.index} of {ticket.camera} is lost: {error}")
            with self.lock:
                self._raw_timing.add(ticket.kind, time.monotonic() - start, time.thread_time() - processor_start)
                ticket.raw, feed = raw, self.feeds[ticket.camera]
                if raw is None and ticket.status != "restored" and ticket in feed.tickets:
                    feed.drop(ticket)
                    self._settle(ticket, "error")
                self._for_caller.notify_all()

    def _begin_raw(self) -> Ticket | None:
        with self.lock:
            while True:
                next_late, (ends, holds_until) = self._mark_late(), self._scheduler.forecast(time.monotonic())
                ticket, when = self._raw_timing.first(self._tickets(), ends)
                if ticket and when <= time.monotonic():
                    ticket.is_raw_begun = True
                    self._for_raw.notify()
                    return ticket
                if self._is_finished and all(x.status for x in self._tickets()):
                    self._for_raw.notify()
                    return None
                _wait(self._for_raw, min(when, next_late, holds_until))
