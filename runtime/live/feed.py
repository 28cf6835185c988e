"""One camera's frames on their way through the live pipeline. The pipeline's lock guards all of it."""

from __future__ import annotations

from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any

from runtime.live.bypass import ClearBypass
from runtime.live.host_frames import Frames
from runtime.live.results import Result, Status
from runtime.live.scheduler import Job

_AGES_KEPT = 1000


@dataclass(eq=False, kw_only=True)
class Ticket(Job):
    frames: Frames
    frame: Any
    timestamp: Any
    index: int = 0
    status: Status | None = None
    detail: str = ""
    change: float | None = None
    restored: Any = None
    raw: Any = None
    is_raw_begun: bool = False

    @property
    def is_ready(self) -> bool:
        return self.status == "restored" or (self.status is not None and self.raw is not None)


@dataclass
class Feed:
    bypass: ClearBypass
    tickets: deque[Ticket] = field(default_factory=deque)
    counts: Counter[str] = field(default_factory=Counter)
    ages: deque[float] = field(default_factory=lambda: deque(maxlen=_AGES_KEPT))

    def deliver(self, now: float) -> Result:
        ticket = self.tickets.popleft()
        assert ticket.status is not None
        self.counts[ticket.status] += 1
        self.ages.append(now - ticket.submitted)
        frame = ticket.restored if ticket.status == "restored" else ticket.raw
        return Result(frame, ticket.index, ticket.timestamp, ticket.status, ticket.detail, ticket.camera, ticket.change)

    def drop(self, ticket: Ticket) -> None:
        self.tickets.remove(ticket)
        self.counts["dropped"] += 1
