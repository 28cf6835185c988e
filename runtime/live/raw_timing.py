"""When to begin each raw frame.

It takes the CPU milliseconds, so one begun at its deadline would be late. One begun for every frame would be a waste.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Mapping
from statistics import median_high

from runtime.live.feed import Ticket
from runtime.live.scheduler import Job

_TIMES_KEPT = 16
#: Raw frames are begun this many times their time before they are due, and so many seconds more.
_LEAD, _LEAST_LEAD = 1.4, 0.002


class RawTiming:
    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._times: dict[Hashable, deque[float]] = defaultdict(lambda: deque(maxlen=_TIMES_KEPT))
        self._usual: dict[Hashable, float] = {}

    def add(self, kind: Hashable, seconds: float, processor_seconds: float) -> None:
        """A wait for the CPU counts only in part. Else each would make more frames begin early, and the wait longer."""
        self._times[kind].append(min(seconds, 2 * processor_seconds + _LEAST_LEAD))
        self._usual[kind] = median_high(self._times[kind])

    def first(self, tickets: Iterable[Ticket], ends: Mapping[Job, float]) -> tuple[Ticket | None, float]:
        """The next to begin, and when. A frame that `ends` with time to spare needs none unless that changes."""
        at_risk = []
        for ticket in (x for x in tickets if not x.is_raw_begun and x.status != "restored"):
            seconds = self._usual.get(ticket.kind, math.inf)
            if ticket.status:
                at_risk.append((-math.inf, seconds, ticket))
            elif math.isfinite(ticket.due) and ends.get(ticket, math.inf) >= ticket.due - _LEAD * seconds - _LEAST_LEAD:
                at_risk.append((ticket.due, seconds, ticket))
        at_risk.sort(key=lambda x: (x[0], x[2].submitted))
        work, when, count = 0.0, math.inf, 0
        for number, (due, seconds, _) in enumerate(at_risk, start=1):
            work += seconds / self._threads
            if (latest := due - _LEAD * max(work, seconds) - _LEAST_LEAD) < when:
                when, count = latest, number
        # Of those that set the time, the one least likely to be restored.
        return max((x[2] for x in at_risk[:count]), key=lambda x: ends.get(x, math.inf), default=None), when
