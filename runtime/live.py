"""A live pipeline: frames go in at the camera's pace, and come out in order, restored or else raw and marked."""

from __future__ import annotations

import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from runtime.camera import Camera
from runtime.errors import FairweatherError, NonFiniteError
from runtime.frames import Frame, enlarge
from runtime.restorer import Restorer

Status = Literal["restored", "non-finite", "error", "late"]
_LATENCIES_KEPT = 1000


@dataclass(frozen=True)
class Result:
    #: In the bundle's output format. Unless the status is "restored", it is the raw frame.
    frame: NDArray[Any]
    #: Counts submitted frames from 0, so a gap is a dropped frame.
    index: int
    timestamp: Any
    status: Status
    #: For "error" and "non-finite", the message.
    detail: str = ""


@dataclass(frozen=True)
class Statistics:
    """`submitted` is always the sum of the other counts."""

    submitted: int
    restored: int
    non_finite: int
    errors: int
    late: int
    dropped: int
    pending: int
    #: Seconds from `submit` to `get`, over the last 1,000 results; None before the first.
    p50: float | None
    p99: float | None


@dataclass(eq=False)
class _Ticket:
    frame: Frame
    index: int
    timestamp: Any
    submitted: float
    started: bool = False
    status: Status | None = None
    restored: NDArray[Any] | None = None
    detail: str = ""


class LivePipeline:
    def __init__(
        self, restorer: Restorer, deadline: float | None = None, queue_size: int = 2, in_flight: int | None = None
    ) -> None:
        """`deadline` is in seconds from `submit`. At most `queue_size` frames wait to start.

        With `in_flight` at 2, the default on a GPU, one frame's copies overlap another's compute.
        """
        in_flight = (2 if restorer.gpu else 1) if in_flight is None else in_flight
        if queue_size < 1 or in_flight < 1 or not (deadline is None or deadline > 0):
            raise ValueError("queue_size and in_flight must be at least 1, and a deadline above 0")
        self._restorer, self._deadline = restorer, deadline
        self._most_waiting, self._most_unread = queue_size, queue_size + in_flight
        self._changed = threading.Condition()
        self._tickets: deque[_Ticket] = deque()
        self._counts: Counter[str] = Counter()
        self._latencies: deque[float] = deque(maxlen=_LATENCIES_KEPT)
        self._finished = False
        cameras = [restorer.camera() for _ in range(in_flight)]
        self._workers = [threading.Thread(target=self._work, args=(camera,), daemon=True) for camera in cameras]
        for worker in self._workers:
            worker.start()

    def submit(self, frame: Frame, timestamp: Any = None) -> None:
        """Queues a frame, and never waits. The host frame is copied, so the camera may reuse its buffer."""
        self._restorer.shapes.size_of(frame)
        frame = frame.copy()
        with self._changed:
            if self._finished:
                raise FairweatherError("this pipeline takes no more frames")
            self._tickets.append(_Ticket(frame, self._counts["submitted"], timestamp, time.monotonic()))
            self._counts["submitted"] += 1
            self._drop_oldest([ticket for ticket in self._tickets if not ticket.started], self._most_waiting)
            self._changed.notify_all()

    def get(self, timeout: float | None = None) -> Result | None:
        """The next result; None after `timeout` seconds, or once the pipeline is finished and empty."""
        give_up = np.inf if timeout is None else time.monotonic() + timeout
        with self._changed:
            while True:
                now, due = time.monotonic(), self._due(self._tickets[0]) if self._tickets else np.inf
                if self._tickets and (self._tickets[0].status or now >= due):
                    break
                if now >= give_up or (self._finished and not self._tickets):
                    return None
                self._changed.wait(min(give_up - now, due - now, threading.TIMEOUT_MAX))
            ticket = self._tickets.popleft()
            status, frame = ticket.status or "late", ticket.restored
            self._counts[status] += 1
            self._latencies.append(now - ticket.submitted)
            self._changed.notify_all()
        if frame is None:
            formats = self._restorer.formats
            frame = formats.rgb_to_output(enlarge(formats.input_to_rgb(ticket.frame), self._restorer.scale))
        return Result(frame, ticket.index, ticket.timestamp, status, ticket.detail)

    def __iter__(self) -> Iterator[Result]:
        return iter(self.get, None)

    def statistics(self) -> Statistics:
        with self._changed:
            counts, pending, latencies = self._counts.copy(), len(self._tickets), list(self._latencies)
        p50, p99 = np.percentile(latencies, [50, 99]).tolist() if latencies else (None, None)
        delivered = counts["restored"], counts["non-finite"], counts["error"], counts["late"]
        return Statistics(counts["submitted"], *delivered, counts["dropped"], pending, p50, p99)

    def finish(self) -> None:
        """No more frames will come. Those already submitted can still be read."""
        with self._changed:
            self._finished = True
            self._changed.notify_all()

    def close(self) -> None:
        """Finishes, and waits for the frames that are under way."""
        self.finish()
        for worker in self._workers:
            worker.join()

    def __enter__(self) -> LivePipeline:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _due(self, ticket: _Ticket) -> float:
        return ticket.submitted + (self._deadline or np.inf)

    def _drop_oldest(self, tickets: list[_Ticket], room: int) -> None:
        for ticket in tickets[:-room]:
            self._tickets.remove(ticket)
            self._counts["dropped"] += 1

    def _next_ticket(self) -> _Ticket | None:
        with self._changed:
            while not (ticket := next((ticket for ticket in self._tickets if not ticket.started), None)):
                if self._finished:
                    return None
                self._changed.wait()
            ticket.started = True
            return ticket

    def _work(self, camera: Camera) -> None:
        with camera:
            while ticket := self._next_ticket():
                status: Status = "late"
                restored, detail = None, ""
                try:
                    if time.monotonic() < self._due(ticket):
                        restored, status = camera(ticket.frame), "restored"
                except Exception as error:  # Whatever it was, the vehicle still needs a frame.
                    status, detail = "non-finite" if isinstance(error, NonFiniteError) else "error", str(error)
                with self._changed:
                    if status == "restored" and time.monotonic() >= self._due(ticket):
                        restored, status = None, "late"
                    ticket.status, ticket.restored, ticket.detail = status, restored, detail
                    self._drop_oldest([ticket for ticket in self._tickets if ticket.status], self._most_unread)
                    self._changed.notify_all()
