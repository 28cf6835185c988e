"""One camera's frames on their way through the live pipeline. The pipeline's lock guards all of it."""

from __future__ import annotations

import math
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from runtime.live.bypass import ClearBypass
from runtime.live.host_frames import Frames
from runtime.live.results import Status
from runtime.live.scheduler import Job

_AGES_KEPT, _CONVERSIONS_KEPT = 1000, 16
#: A raw frame is begun this many times its longest recent time before it is due, and so many seconds more.
_LEAD, _LEAST_LEAD = 2, 0.002


@dataclass(eq=False, kw_only=True)
class Ticket(Job):
    frames: Frames
    frame: Any
    index: int
    timestamp: Any
    status: Status | None = None
    detail: str = ""
    change: float | None = None
    restored: Any = None
    raw: Any = None

    @property
    def result(self) -> Any:
        """None until it can be given."""
        return None if self.status is None else self.restored if self.status == "restored" else self.raw


@dataclass
class Feed:
    bypass: ClearBypass
    #: Wakes the thread that makes its raw frames.
    changed: threading.Condition
    tickets: deque[Ticket] = field(default_factory=deque)
    counts: Counter[str] = field(default_factory=Counter)
    ages: deque[float] = field(default_factory=lambda: deque(maxlen=_AGES_KEPT))
    #: The seconds that its last raw frames took, by kind.
    conversions: dict[Hashable, deque[float]] = field(
        default_factory=lambda: defaultdict(lambda: deque(maxlen=_CONVERSIONS_KEPT))
    )

    def time_for_raw(self, ticket: Ticket) -> float:
        """When its raw frame must be begun. That is before it is known to be needed, or it would be late itself."""
        if ticket.raw is not None or ticket.status == "restored":
            return math.inf
        if ticket.status:
            return -math.inf
        if math.isinf(ticket.due):
            return math.inf
        return ticket.due - _LEAD * max(self.conversions[ticket.kind], default=math.inf) - _LEAST_LEAD

    def drop(self, ticket: Ticket) -> None:
        self.tickets.remove(ticket)
        self.counts["dropped"] += 1
