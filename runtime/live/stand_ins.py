"""The threads that make a frame in the network's place: carried if there is a field for it, and else raw.

Carrying runs on the backend, and can hang with it. So raw frames have threads of their own, which need only the CPU.
Either is begun as soon as it is known to be needed, or else just soon enough to meet the frame's deadline.
"""

from __future__ import annotations

import logging
import math
import os
import threading
import time
from collections.abc import Callable

from runtime.live.board import Board
from runtime.live.estimates import Estimates
from runtime.live.feed import Ticket
from runtime.video.field import Field

logger = logging.getLogger("fairweather.runtime")

_MOST_THREADS = 6
#: Work is begun this many times its time before it is due, and earlier still by a share of the frame's whole time.
_LEAD, _CARRY_SHARE, _RAW_SHARE = 1.5, 0.25, 0.1
#: Frames that are due within so many seconds of each other compete for the threads.
_TOGETHER = 0.005


class StandIns:
    def __init__(self, board: Board) -> None:
        self._board, self._carry_times, self._raw_times = board, Estimates(), Estimates()
        self._threads = min(1 + len(board.feeds), len(os.sched_getaffinity(0)), _MOST_THREADS)
        self._carriers: list[threading.Thread] = []
        self.replace_carriers()
        for _ in range(self._threads):
            threading.Thread(target=self._make_raw_frames, daemon=True).start()

    def replace_carriers(self) -> None:
        """The old ones, which may hang in a backend that has been retired, end when they can."""
        self._carriers = [threading.Thread(target=self._carry_frames, daemon=True) for _ in range(self._threads)]
        for thread in self._carriers:
            thread.start()

    def _carry_frames(self) -> None:
        board = self._board
        while threading.current_thread() in self._carriers:
            with board.changed:
                ticket = self._wait_for(self._when_to_carry)
                if ticket is None:
                    return
                kept, runner = board.feeds[ticket.camera].kept, board.contexts[0].field_runner
                field = self._field_for(ticket)
                ticket.carrying = "begun"
                ticket.field_age = abs(ticket.moment.seconds - kept.moment.seconds) if kept else 0
            start, result = time.monotonic(), None
            try:
                result = ticket.shot.carry(runner, ticket.shot.empty_field() if field is None else field)
            except Exception as error:
                logger.error(f"Frame {ticket.index} of {ticket.camera} cannot be carried: {error}")
            with board.changed:
                self._carry_times.add(ticket.kind, time.monotonic() - start, time.monotonic())
                if field is not None:
                    ticket.carried = result
                elif result is not None:
                    ticket.raw = result
                ticket.carrying = "over"
                board.changed.notify_all()

    def _make_raw_frames(self) -> None:
        board = self._board
        while True:
            with board.changed:
                ticket = self._wait_for(self._when_to_make_raw)
                if ticket is None:
                    return
                ticket.is_raw_begun = True
            start, own_start, raw = time.monotonic(), time.thread_time(), None
            try:
                raw = ticket.shot.raw()
            except Exception as error:  # The GPU has failed altogether, or memory has run out.
                logger.error(f"Frame {ticket.index} of {ticket.camera} is lost: {error}")
            with board.changed:
                # A wait for the CPU counts only in part. Else each would make more frames begin early, and wait longer.
                seconds = min(time.monotonic() - start, 2 * (time.thread_time() - own_start))
                self._raw_times.add(ticket.kind, seconds, time.monotonic())
                feed = board.feeds[ticket.camera]
                if raw is not None:
                    ticket.raw = raw
                elif ticket.wants_stand_in and ticket in feed.tickets:
                    feed.drop(ticket)
                    board.settle(ticket, "error")
                board.changed.notify_all()

    def _wait_for(self, when_to_begin: Callable[[Ticket, int, float], float]) -> Ticket | None:
        """The frame whose time has come, the soonest due first. None once the pipeline has no more work."""
        board = self._board
        while True:
            soonest, now = board.mark_late(), time.monotonic()
            wanting = sorted((ticket for ticket in board.tickets if ticket.wants_stand_in), key=lambda each: each.due)
            if board.is_finished and not wanting and all(ticket.status for ticket in board.tickets):
                return None
            for ticket in wanting:
                due_with_it = sum(other.due <= ticket.due + _TOGETHER for other in wanting)
                when = when_to_begin(ticket, math.ceil(due_with_it / self._threads), now)
                if when <= now:
                    return ticket
                soonest = min(soonest, when)
            board.wait_until(soonest)

    def _when_to_carry(self, ticket: Ticket, rounds: int, now: float) -> float:
        """`rounds` is how many frames each thread may have to make by this one's deadline."""
        if ticket.carrying != "not begun" or not (self._field_for(ticket) is not None or self._is_raw_on_gpu(ticket)):
            return math.inf
        if not self._has_time_to_carry(ticket, now):
            return math.inf
        return now if ticket.status else _before_due(ticket, rounds * self._carry_times.last(ticket.kind), _CARRY_SHARE)

    def _when_to_make_raw(self, ticket: Ticket, rounds: int, now: float) -> float:
        """On the way, it gives up carrying a frame that has no hope of that."""
        awaits_carrying = ticket.status and ticket.may_yet_be_carried and ticket.carrying == "not begun"
        if awaits_carrying and not self._has_hope(ticket, now):
            ticket.may_be_carried = False
            self._board.changed.notify_all()
        if ticket.is_raw_begun or ticket.raw is not None:
            return math.inf
        if ticket.status and not ticket.may_yet_be_carried and not self._is_raw_on_gpu(ticket):
            return now
        return _before_due(ticket, rounds * self._raw_times.last(ticket.kind), _RAW_SHARE)

    def _field_for(self, ticket: Ticket) -> Field | None:
        kept = self._board.feeds[ticket.camera].kept
        return kept.carried_to(ticket.moment) if kept and ticket.may_yet_be_carried else None

    def _has_time_to_carry(self, ticket: Ticket, now: float) -> bool:
        return now + self._carry_times.of(ticket.kind, now) < ticket.due

    def _has_hope(self, ticket: Ticket, now: float) -> bool:
        """Whether there is time to carry it, and a field or a frame that may be about to give one."""
        may_have_field = self._board.scheduler.is_busy_with(ticket.camera) or self._field_for(ticket) is not None
        return may_have_field and self._has_time_to_carry(ticket, now)

    def _is_raw_on_gpu(self, ticket: Ticket) -> bool:
        """A device frame is made raw by carrying a field that changes nothing, so that it stays on the GPU."""
        can_carry = ticket.carrying != "over" and self._board.contexts[0].field_runner is not None
        return ticket.shot.is_on_device and can_carry and bool(ticket.status) and not ticket.may_yet_be_carried


def _before_due(ticket: Ticket, work: float, share: float) -> float:
    return ticket.submitted + (1 - share) * (ticket.due - ticket.submitted) - _LEAD * work
