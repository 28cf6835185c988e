"""Which frame the backend takes next. It has no threads and no clock: each call is told the time."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from runtime.live.frame_times import FrameTimes

#: A frame that is still to come ranks as if its camera had had this many times the wait for it.
_COST_OF_WAITING = 4
#: No camera is owed more than so many deadlines, so one that comes back does not take the backend for itself.
_MOST_OWED = 8
#: A kind that takes longer than the deadline is tried again after this many times its time, if others need the backend.
_RETRY_AFTER = 16
#: A frame that takes this many times its usual time may have stalled.
_OVERRUN = 1.3


@dataclass(eq=False)
class Job:
    camera: str
    #: Frames of one kind take about the same time.
    kind: Hashable
    submitted: float
    due: float = math.inf
    started: float | None = None
    #: Whether the backend was free when it came; and whether it ran beside another.
    found_it_free: bool = False
    shared: bool = False


@dataclass
class _Share:
    """One camera's."""

    waiting: list[Job] = field(default_factory=list)
    #: The backend's seconds that it has had.
    served: float = 0.0
    last: Job | None = None
    period: float = math.inf
    started_since_a_loss: float = math.inf

    @property
    def is_losing(self) -> bool:
        return self.started_since_a_loss < 4


class Scheduler:
    """Starts only frames that can end in time, and shares the backend's time evenly among the cameras that want it."""

    def __init__(self, cameras: Iterable[str], deadline: float | None, in_flight: int) -> None:
        self._deadline, self._in_flight = deadline or math.inf, in_flight
        self._shares = {camera: _Share() for camera in cameras}
        self._running: list[Job] = []
        self._times = FrameTimes(self._deadline)
        self._last_tried: dict[Hashable, float] = {}
        #: When `start` may give another answer though nothing has come or ended.
        self.ask_again = math.inf

    def waiting(self, camera: str) -> list[Job]:
        return self._shares[camera].waiting

    def forecast(self, now: float) -> tuple[dict[Job, float], float]:
        """When each frame is likely to end, and until when that holds. Once one overruns, none is expected to."""
        free, holds_until, ends = now, math.inf, {}
        for job in self._running:
            assert job.started is not None
            seconds = self._times.shared(job.kind, now) if job.shared else self._times.alone(job.kind)
            if now >= (overrun := job.started + _OVERRUN * seconds + 0.002):
                return {}, math.inf
            ends[job] = job.started + seconds
            free, holds_until = max(free, ends[job]), min(holds_until, overrun)
        waiting = (job for share in self._shares.values() for job in share.waiting)
        for job in sorted(waiting, key=lambda x: (self._shares[x.camera].served, x.due)):
            if (end := free + self._times.alone(job.kind)) < job.due:
                ends[job] = free = end
        return ends, holds_until

    def submit(self, job: Job) -> None:
        share, now = self._shares[job.camera], job.submitted
        job.due = now + self._deadline
        job.found_it_free = not self._in_time(now) and len(self._running) < self._in_flight
        if share.last:
            interval = now - share.last.submitted
            share.period = interval if math.isinf(share.period) else (3 * share.period + interval) / 4
        most_owed = _MOST_OWED * (self._deadline if math.isfinite(self._deadline) else self._times.alone(job.kind))
        share.served = max(share.served, max(x.served for x in self._shares.values()) - most_owed)
        share.last = job
        share.waiting.append(job)

    def withdraw(self, job: Job) -> None:
        """A frame that is given up before its start."""
        share = self._shares[job.camera]
        share.waiting.remove(job)
        share.started_since_a_loss = 0

    def last_start(self, job: Job) -> float:
        """A waiting frame can be given up from then on."""
        seconds = self._times.alone(job.kind)
        # One that needs all its time, or more, is still tried if it can start at once. Else no recovery would be seen.
        is_a_trial = job.found_it_free and seconds > 0.95 * self._deadline
        return job.submitted + self._deadline / 4 if is_a_trial else job.due - seconds

    def start(self, now: float) -> Job | None:
        others = self._in_time(now)
        self.ask_again = min((job.due for job in others), default=math.inf)
        if len(self._running) == self._in_flight or not (plan := self._plan(now)):
            return None
        job, share = plan[0], self._shares[plan[0].camera]
        if coming := [x for x in (plan if others else [job]) if x.submitted > now]:
            self.ask_again = min(self.ask_again, coming[0].submitted)
            return None
        starts = [(job, now), *((other, other.started or now) for other in others)]
        if others and any(start + self._times.shared(x.kind, now) >= x.due for x, start in starts):
            return None
        share.waiting.remove(job)
        share.served += self._times.alone(job.kind)
        share.started_since_a_loss += 1
        job.started = self._last_tried[job.kind] = now
        for other in others:
            other.shared = job.shared = True
        self._running.append(job)
        return job

    def finish(self, job: Job, now: float, is_timed: bool = True) -> None:
        """A frame that failed is not timed, since a fault can be far quicker than a result."""
        assert job.started is not None
        self._running.remove(job)
        if is_timed:
            self._times.add(job.kind, now - job.started, job.shared, now)

    def forget_times(self) -> None:
        self._times = FrameTimes(self._deadline)

    def _in_time(self, now: float) -> list[Job]:
        """Those running and not overdue. One that is may hang, so it holds up only its own context."""
        return [job for job in self._running if job.due > now]

    def _plan(self, now: float) -> list[Job]:
        """The cameras' next frames that can all end in time, by deadline. Those that have had least are taken first."""
        ranked = []
        for share in self._shares.values():
            if job := next((x for x in share.waiting if self._may_start(x, now)), None):
                ranked.append((share.served, job))
            elif job := self._coming(share, now):
                ranked.append((share.served + _COST_OF_WAITING * (job.submitted - now), job))
        plan: list[Job] = []
        ranked.sort(key=lambda x: (x[0], x[1].submitted))
        if ranked and (first := ranked[0][1]).submitted <= now and self._shares[first.camera].is_losing:
            # A full queue drops frames that were still in time, so it lets only those that are level go before it.
            ranked = [(rank, job) for rank, job in ranked if rank <= ranked[0][0] + self._times.alone(job.kind)]
        for _, job in ranked:
            longer = sorted([*plan, job], key=lambda x: x.due)
            if not plan or self._fits(longer, now):
                plan = longer
        return plan

    def _fits(self, plan: list[Job], now: float) -> bool:
        for job in plan:
            now = max(now, job.submitted) + self._times.alone(job.kind)
            if now >= job.due:
                return False
        return True

    def _coming(self, share: _Share, now: float) -> Job | None:
        """The next frame of a camera that is losing frames, at the latest time when it is expected.

        Cameras that are triggered together deliver in the same order each time, so without this the first always wins.
        """
        if not (share.is_losing and share.last and self._times.alone(share.last.kind) < self._deadline < math.inf):
            return None
        earliest, latest = (share.last.submitted + x * share.period for x in (0.98, 1.03))
        job = Job(share.last.camera, share.last.kind, latest, earliest + self._deadline)
        return job if now < latest < math.inf else None

    def _may_start(self, job: Job, now: float) -> bool:
        if now >= self.last_start(job):
            return False
        seconds = self._times.alone(job.kind)
        if seconds <= self._deadline or now > self._last_tried[job.kind] + _RETRY_AFTER * seconds:
            return True
        recent = (x.last for x in self._shares.values() if x.last and x.last.due + self._deadline > now)
        return all(self._times.alone(other.kind) > self._deadline for other in recent)
