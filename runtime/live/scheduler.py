"""Which frame the network sees next. It has no threads and no clock: each call is told the time."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from runtime.live.estimates import Estimates

#: For how long a camera that lost a frame keeps its turn, in seconds: until the next frame, at 10 Hz or more.
_TURN_KEPT = 0.11
#: A frame is started only with this many times its usual time left, unless that is nearly all of the deadline.
_CAUTION, _NEARLY_ALL = 1.1, 0.95


@dataclass(eq=False)
class Job:
    camera: str
    #: Frames of one kind take about the same time.
    kind: Hashable
    due: float = math.inf
    started: float | None = None
    #: The backend's seconds that it has had. Frames that run together share them.
    cost: float = 0.0


JobType = TypeVar("JobType", bound=Job)


class Scheduler(Generic[JobType]):
    """Cameras take turns. Each has a slot for its newest frame; older ones wait only while there is time for all."""

    def __init__(self, cameras: Iterable[str], deadline: float, queue_size: int) -> None:
        self._deadline, self._queue_size = deadline, queue_size
        #: In the order of their turns.
        self._slots: dict[str, deque[JobType]] = {camera: deque() for camera in cameras}
        self._turn_kept_until: dict[str, float] = {}
        self._running: list[JobType] = []
        self._times, self._charged_until = Estimates(), 0.0
        #: When `start` may give another answer though nothing has come or ended.
        self.ask_again = math.inf

    @property
    def waiting(self) -> list[JobType]:
        return [job for slot in self._slots.values() for job in slot]

    @property
    def running(self) -> list[JobType]:
        return self._running

    def is_busy_with(self, camera: str) -> bool:
        return bool(self._slots[camera]) or any(job.camera == camera for job in self._running)

    def submit(self, job: JobType, now: float) -> list[JobType]:
        """Returns the camera's older frames that it displaces."""
        slot, displaced = self._slots[job.camera], []
        slot.append(job)
        self._turn_kept_until.pop(job.camera, None)
        while len(slot) > self._queue_size or (len(slot) > 1 and self._end_of_backlog(now) >= slot[0].due):
            displaced.append(slot.popleft())
        return displaced

    def last_start(self, job: JobType, now: float) -> float:
        """From then on, a waiting frame cannot be restored in time."""
        seconds = self._times.of(job.kind, now)
        return job.due - min(_CAUTION * seconds, max(seconds, _NEARLY_ALL * self._deadline))

    def is_worth_running_late(self, job: JobType) -> bool:
        """For its field: if it is its camera's newest frame, and the next would have no better chance."""
        return job is self._slots[job.camera][-1] and self._is_too_slow(job)

    def withdraw(self, job: JobType, now: float) -> None:
        """Its camera keeps its turn. Else, of cameras that are triggered together, the first would always win."""
        self._slots[job.camera].remove(job)
        if not self._is_too_slow(job):
            self._turn_kept_until[job.camera] = now + _TURN_KEPT

    def start(self, now: float) -> JobType | None:
        self._charge(now)
        # One that is overdue may hang, so it holds up only its own context.
        others = [job for job in self._running if job.due > now]
        self.ask_again = min((job.due for job in others), default=math.inf)
        job = self._next_in_turn(now)
        if job is None or (others and not self._can_share(job, others, now)):
            return None
        job.started = now
        self._running.append(job)
        self._slots[job.camera].popleft()
        self._slots[job.camera] = self._slots.pop(job.camera)  # To the end of the order.
        return job

    def finish(self, job: JobType, now: float, is_timed: bool = True) -> None:
        """A frame that failed is not timed, since a fault can be far quicker than a result."""
        self._charge(now)
        if job in self._running:
            self._running.remove(job)
            if is_timed:
                self._times.add(job.kind, job.cost, now)

    def forget_backend(self) -> None:
        """Another has taken its place, so neither its times nor its frames hold anything up."""
        self._times, self._running = Estimates(), []

    def _next_in_turn(self, now: float) -> JobType | None:
        for camera, slot in self._slots.items():
            if slot:
                return slot[0]
            if now < self._turn_kept_until.get(camera, now):
                self.ask_again = min(self.ask_again, self._turn_kept_until[camera])
                return None
        return None

    def _is_too_slow(self, job: JobType) -> bool:
        return self._times.last(job.kind) > _NEARLY_ALL * self._deadline

    def _charge(self, now: float) -> None:
        for job in self._running:
            job.cost += (now - self._charged_until) / len(self._running)
        self._charged_until = now

    def _can_share(self, job: JobType, others: list[JobType], now: float) -> bool:
        """Whether all would end in time if they ran together."""
        work_left = {each: max(0, self._times.last(each.kind) - each.cost) for each in (job, *others)}
        for each, own in work_left.items():
            if now + sum(min(own, work) for work in work_left.values()) >= each.due:
                return False
        return True

    def _end_of_backlog(self, now: float) -> float:
        return now + sum(self._times.last(job.kind) for job in self.waiting)
