"""The thread of one execution context: it restores frames in their turns, and keeps each camera's field."""

from __future__ import annotations

import threading
import time

from runtime.camera import Camera
from runtime.errors import NonFiniteError
from runtime.live.board import Board
from runtime.live.feed import Ticket
from runtime.live.results import Status
from runtime.video.field import Field
from runtime.video.memory import keep_field
from runtime.video.shot import Restoration

#: In seconds. A field that is kept only in case a frame is late is not fitted again sooner.
_FRESH_ENOUGH = 0.08


class RestoringThread(threading.Thread):
    """It ends when the pipeline is finished, or when a swap has retired its context."""

    def __init__(self, board: Board, context: Camera, most_change: float | None) -> None:
        super().__init__(daemon=True)
        self._board, self._camera, self._most_change = board, context, most_change
        self._options = board.options
        self._ticket: Ticket | None = None

    def run(self) -> None:
        self._ticket = self._next_ticket()
        while self._ticket:
            self._restore(self._ticket)
            self._ticket = self._next_ticket()

    def give_up(self) -> None:
        """If it still has a frame, that is given raw."""
        with self._board.changed:
            ticket = self._ticket
            if ticket and ticket.status is None:
                self._board.settle(ticket, "error", "the bundle was swapped while its backend hung")

    def _next_ticket(self) -> Ticket | None:
        board = self._board
        with board.changed:
            while self._camera in board.contexts:
                board.mark_late()
                ticket = board.scheduler.start(time.monotonic())
                if ticket or (board.is_finished and not board.scheduler.waiting):
                    return ticket
                board.wait_until(board.scheduler.ask_again)
        return None

    def _restore(self, ticket: Ticket) -> None:
        board, result, change, detail = self._board, None, None, ""
        try:
            restoration = ticket.shot.restore(self._camera, self._needs_field(ticket))
            with board.changed:
                status, field = self._judge(ticket, restoration)
                is_wanted = status == "restored" and ticket.status is None
            change = restoration.change
            if is_wanted:
                result = ticket.shot.finish(self._camera.field_runner, restoration, field)
        except Exception as error:  # Whatever it was, the vehicle still needs a frame.
            status, detail = "non-finite" if isinstance(error, NonFiniteError) else "error", str(error)
        with board.changed:
            board.scheduler.finish(ticket, time.monotonic(), is_timed=change is not None)
            if ticket.status is None:
                ticket.restored, ticket.change = result, change
                board.settle(ticket, status, detail)
            board.changed.notify_all()

    def _needs_field(self, ticket: Ticket) -> bool:
        if self._options.keeps_field or not self._board.carries_frames_like(ticket):
            return self._options.keeps_field
        kept = self._board.feeds[ticket.camera].kept
        if kept is None or kept.moment.scene != ticket.moment.scene:
            return True
        return ticket.moment.seconds - kept.moment.seconds > _FRESH_ENOUGH

    def _judge(self, ticket: Ticket, restoration: Restoration) -> tuple[Status, Field | None]:
        """The frame's status, and the field that it is to have. A field that fails the limit is never carried."""
        feed = self._board.feeds[ticket.camera]
        feed.bypass.saw(restoration.change, time.monotonic())
        if self._most_change is not None and restoration.change > self._most_change:
            feed.kept = None
            return "over-limit", None
        status: Status = "clear" if feed.bypass.is_on else "restored"
        if restoration.field is None:
            return status, None
        kept = keep_field(feed.kept, restoration.field, ticket.moment, self._options.smooth)
        if feed.kept is None or feed.kept.moment.seconds < ticket.moment.seconds:  # Two in flight can end out of order.
            feed.kept = kept
            self._board.changed.notify_all()
        return status, kept.smoothed
