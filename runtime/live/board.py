"""The frames that the live pipeline's threads and its callers share, under one lock."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from runtime.camera import Camera
from runtime.errors import FairweatherError
from runtime.frames import Size
from runtime.live.feed import Feed, Ticket
from runtime.live.results import Result, Status
from runtime.live.scheduler import Scheduler
from runtime.video.options import VideoOptions
from runtime.video.shot import Shot

#: A frame is given out so many seconds before its deadline, since its reader takes a moment to wake.
_MARGIN = 0.002


class Board:
    def __init__(
        self,
        contexts: list[Camera],
        options: VideoOptions,
        carried_sizes: set[Size],
        feeds: Mapping[str, Feed],
        deadline: float | None,
        queue_size: int,
    ) -> None:
        self.contexts, self.options, self.feeds, self.changed = contexts, options, feeds, threading.Condition()
        self._deadline = deadline - min(_MARGIN, deadline / 10) if deadline else math.inf
        self.scheduler = Scheduler[Ticket](feeds, self._deadline, queue_size)
        #: Those at which a frame that is late may be carried.
        self._carried_sizes = carried_sizes
        self._most_unread = queue_size + len(contexts)
        self.is_finished = False

    @property
    def tickets(self) -> list[Ticket]:
        return [ticket for feed in self.feeds.values() for ticket in feed.tickets]

    def put(self, camera: str, shot: Shot, timestamp: Any, seconds: float | None, now: float) -> None:
        with self.changed:
            self.require_unfinished()
            feed = self.feeds[camera]
            if seconds is None:
                feed.note_timestamp(timestamp)
            moment, is_for_network = feed.timeline.add(shot.glance, shot.size, now if seconds is None else seconds)
            ticket = Ticket(
                camera,
                kind=(shot.size, shot.is_on_device),
                due=now + self._deadline,
                shot=shot,
                timestamp=timestamp,
                submitted=now,
                moment=moment,
                index=feed.counts["submitted"],
                may_be_carried=shot.size in self._carried_sizes or not is_for_network,
            )
            feed.counts["submitted"] += 1
            self._drop_unread(feed)
            feed.tickets.append(ticket)
            if feed.bypass.skips(now):
                self.settle(ticket, "clear")
            elif not is_for_network:
                self._pass_over(ticket)
            else:
                for displaced in self.scheduler.submit(ticket, now):
                    self._displace(displaced)
            self.changed.notify_all()

    def take(self, feeds: Sequence[Feed], give_up: float) -> Result | None:
        with self.changed:
            while True:
                next_late = self.mark_late()
                firsts = [feed.tickets[0] for feed in feeds if feed.tickets]
                ready = [ticket for ticket in firsts if ticket.is_ready]
                if ready:
                    oldest = min(ready, key=lambda ticket: ticket.submitted)
                    return self.feeds[oldest.camera].deliver(time.monotonic())
                if time.monotonic() >= give_up or (self.is_finished and not firsts):
                    return None
                self.wait_until(min(give_up, next_late))

    def go_over_to(self, contexts: list[Camera], options: VideoOptions, carried_sizes: set[Size]) -> None:
        """Nothing that was learnt of the old bundle is kept."""
        with self.changed:
            self.require_unfinished()
            self.contexts, self.options, self._carried_sizes = contexts, options, carried_sizes
            self.scheduler.forget_backend()
            for feed in self.feeds.values():
                feed.bypass.reset()
                feed.timeline.cut()
                feed.kept = None
            self.changed.notify_all()

    def finish(self) -> None:
        with self.changed:
            self.is_finished = True
            self.changed.notify_all()

    def abandon(self, reason: str, running_too: bool) -> None:
        """Gives raw each frame that still waits for the backend."""
        with self.changed:
            for ticket in self.scheduler.waiting:
                self.scheduler.withdraw(ticket, -math.inf)
            for ticket in self.tickets:
                if running_too:
                    ticket.carrying = "over"
                if ticket.status is None and (running_too or ticket.started is None):
                    self.settle(ticket, "error", reason)
            self.changed.notify_all()

    def drain(self) -> bool:
        """Waits as long as frames keep ending. Returns whether all did."""
        with self.changed:
            left = self._work_left()
            while left:
                if not self.changed.wait_for(lambda: self._work_left() < left, self.contexts[0].patience):  # noqa: B023
                    self.abandon("the pipeline was closed while the backend hung", running_too=True)
                    return False
                left = self._work_left()
        return True

    def require_unfinished(self) -> None:
        if self.is_finished:
            raise FairweatherError("this pipeline takes no more frames")

    def wait_until(self, when: float) -> None:
        """Or until anything changes."""
        self.changed.wait(min(when - time.monotonic(), threading.TIMEOUT_MAX))

    def settle(self, ticket: Ticket, status: Status, detail: str = "") -> None:
        ticket.status, ticket.detail = status, detail
        self.changed.notify_all()

    def mark_late(self) -> float:
        """Settles each frame that can no longer be restored in time. Returns when that will next be so."""
        now, soonest = time.monotonic(), math.inf
        for ticket in self.tickets:
            if ticket.status is None:
                lost = self.scheduler.last_start(ticket, now) if ticket.started is None else ticket.due
                if now < lost:
                    soonest = min(soonest, lost)
                else:
                    self._pass_over(ticket)
            if ticket.may_yet_be_carried:
                if now < ticket.due:
                    soonest = min(soonest, ticket.due)
                else:
                    ticket.may_be_carried = False
                    self.changed.notify_all()
        for ticket in self.scheduler.waiting:
            needs_field = not self.is_finished and self.carries_frames_like(ticket)
            if ticket.status and not (needs_field and self.scheduler.is_worth_running_late(ticket)):
                self.scheduler.withdraw(ticket, now)
                self.changed.notify_all()
        return soonest

    def carries_frames_like(self, ticket: Ticket) -> bool:
        return ticket.shot.size in self._carried_sizes or self.options.every > 1

    def _drop_unread(self, feed: Feed) -> None:
        """The oldest, of results that could have been read. Those behind a slow frame could not."""
        if math.isfinite(self._deadline):
            unread = list(takewhile(lambda ticket: ticket.is_ready, feed.tickets))
        else:  # That frame may never end.
            unread = [ticket for ticket in feed.tickets if ticket.status]
        for ticket in unread[: -self._most_unread * self.options.every]:
            feed.drop(ticket)

    def _pass_over(self, ticket: Ticket) -> None:
        self.settle(ticket, "clear" if self.feeds[ticket.camera].bypass.is_on else "late")

    def _displace(self, ticket: Ticket) -> None:
        if ticket.status:
            return
        if math.isfinite(ticket.due):
            self._pass_over(ticket)
        else:  # With no deadline no frame is late, and the queue's limit costs the oldest.
            self.feeds[ticket.camera].drop(ticket)

    def _work_left(self) -> int:
        self.mark_late()
        unready = sum(not ticket.is_ready for ticket in self.tickets)
        return len(self.scheduler.waiting) + len(self.scheduler.running) + unready
