"""One camera's frames on their way through the live pipeline. The pipeline's lock guards all of it."""

from __future__ import annotations

from collections import Counter, deque
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Literal

from runtime.live.bypass import ClearBypass
from runtime.live.results import Result, Status
from runtime.live.scheduler import Job
from runtime.video.memory import KeptField
from runtime.video.scenes import Moment, Timeline
from runtime.video.shot import Shot

_AGES_KEPT, _STAMPS_KEPT = 1000, 8
#: A timestamp whose step is this many times the recent mean has a gap before it.
_GAP = 8


@dataclass(eq=False, kw_only=True)
class Ticket(Job):
    shot: Shot
    timestamp: Any
    submitted: float
    moment: Moment
    index: int
    #: Whether another frame's field may stand in for the network.
    may_be_carried: bool
    #: None while the network may yet restore it in time. A "late" frame that has been carried goes out as "carried".
    status: Status | None = None
    detail: str = ""
    change: float | None = None
    restored: Any = None
    carried: Any = None
    raw: Any = None
    #: Seconds from the frame that its field was fitted on, once it is carried.
    field_age: float = 0.0
    carrying: Literal["not begun", "begun", "over"] = "not begun"
    is_raw_begun: bool = False

    @property
    def wants_stand_in(self) -> bool:
        """Whether it may still need a carried or a raw frame, and lacks the best that it can get."""
        if self.status in (None, "late"):
            return self.carried is None and (self.raw is None or self.may_yet_be_carried)
        return self.status != "restored" and self.raw is None

    @property
    def may_yet_be_carried(self) -> bool:
        return self.may_be_carried and self.status in (None, "late") and self.carrying != "over"

    @property
    def is_ready(self) -> bool:
        return self.status is not None and not self.wants_stand_in


@dataclass
class Feed:
    bypass: ClearBypass
    timeline: Timeline
    kept: KeptField | None = None
    tickets: deque[Ticket] = field(default_factory=deque)
    counts: Counter[str] = field(default_factory=Counter)
    ages: deque[float] = field(default_factory=lambda: deque(maxlen=_AGES_KEPT))
    field_ages: deque[float] = field(default_factory=lambda: deque(maxlen=_AGES_KEPT))
    _timestamps: deque[float] = field(default_factory=lambda: deque(maxlen=_STAMPS_KEPT))

    def note_timestamp(self, timestamp: Any) -> None:
        """A caller's timestamp can be anything. If it is a number, in any unit, a gap in it begins a new scene."""
        if not isinstance(timestamp, Real):
            return
        earlier = self._timestamps
        if len(earlier) > 1:
            usual_step = (earlier[-1] - earlier[0]) / (len(earlier) - 1)
            if abs(float(timestamp) - earlier[-1]) > _GAP * usual_step > 0:
                self.timeline.cut()
                earlier.clear()
        earlier.append(float(timestamp))

    def deliver(self, now: float) -> Result:
        ticket = self.tickets.popleft()
        status, frame = ticket.status, ticket.restored if ticket.status == "restored" else ticket.raw
        assert status is not None
        if status == "late" and ticket.carried is not None:
            status, frame = "carried", ticket.carried
            self.field_ages.append(ticket.field_age)
        self.counts[status] += 1
        self.ages.append(now - ticket.submitted)
        return Result(frame, ticket.index, ticket.timestamp, status, ticket.detail, ticket.camera, ticket.change)

    def drop(self, ticket: Ticket) -> None:
        self.tickets.remove(ticket)
        self.counts["dropped"] += 1
