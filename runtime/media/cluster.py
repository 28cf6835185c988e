"""Spreading files over a Ray cluster whose machines all see them at the same paths."""

from __future__ import annotations

import logging
import math
import os
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from runtime.errors import BackendError, FairweatherError, printable, treat_sigterm_as_ctrl_c
from runtime.files import remove_hidden
from runtime.media.batch import Batch
from runtime.media.tasks import Fate, Outcome, Task

logger = logging.getLogger("fairweather.runtime")

#: Images go in groups, so that a worker can overlap them. A file is tried on this many workers that die.
_GROUP, _ATTEMPTS = 16, 3
#: Seconds until it first says that it waits for a worker, and between reminders.
_PATIENCE, _REMINDER = 15, 300


class _Worker:
    """The actor."""

    def open(self, open_batch: Callable[[], Batch], folder: Path, mark: Path) -> str | Exception:
        try:
            os.chdir(folder)
            if not mark.exists():
                raise FileNotFoundError(f"it does not see the same {mark.parent.parent}; all must share the files")
            self._batch = open_batch()
        except (FairweatherError, OSError) as error:
            return BackendError(f"the worker on {os.uname().nodename} cannot start: {error}")
        return self._batch.tag

    def do(self, tasks: list[Task]) -> list[Outcome]:
        return list(self._batch.run(tasks))


@dataclass
class _Errand:
    """What a worker is doing: these tasks, or with none, starting."""

    actor: Any
    place: dict[str, float]
    tag: str | None = None
    tasks: Sequence[Task] = ()
    attempt: int = 1


def _connect(address: str) -> Any:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    is_local = not (address or os.environ.get("RAY_ADDRESS"))
    if is_local:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On any system, this keeps Ray on the loopback address.
    import ray

    try:
        options = {"address": "local", "include_dashboard": False} if is_local else {"address": address or None}
        ray.init(**options, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise BackendError(f"Ray cannot be reached at {address}: {error}") from error
    treat_sigterm_as_ctrl_c()  # Ray has just put its own handler there.
    return ray


def _places(ray: Any, on_gpus: bool) -> list[dict[str, float]]:
    """What each worker reserves: a GPU, or else the CPUs of a machine that other jobs leave free, or at least one."""
    nodes = [node for node in ray.nodes() if node["Alive"]]
    gpus = int(sum(node["Resources"].get("GPU", 0) for node in nodes))
    if on_gpus and gpus:
        return [{"num_gpus": 1, "num_cpus": 0}] * gpus
    free = ray._private.state.available_resources_per_node()
    cpus = (free.get(node["NodeID"], {}).get("CPU", 0) for node in nodes if node["Resources"].get("CPU"))
    return [{"num_cpus": max(1, math.floor(count))} for count in sorted(cpus, reverse=True)]


def run_on_cluster(
    address: str, open_batch: Callable[[], Batch], tasks: Sequence[Task], mark: Path, on_gpus: bool
) -> Generator[Outcome, None, None]:
    """As `Batch.run`, in any order. `mark` is a new file that each worker must see."""
    with closing(_Crew(_connect(address), (open_batch, Path.cwd(), mark), on_gpus)) as crew:
        yield from crew.run(tasks)


class _Crew:
    def __init__(self, ray: Any, opening: tuple[Any, ...], on_gpus: bool) -> None:
        self._ray, self._opening, self._on_gpus = ray, opening, on_gpus
        #: By Ray's reference to the answer.
        self._errands: dict[Any, _Errand] = {}
        self._idle: list[_Errand] = []
        #: Each group of tasks, with the number of its attempt.
        self._waiting: deque[tuple[list[Task], int]] = deque()
        self._spare_starts, self._next_word = 0, time.monotonic() + _PATIENCE

    def run(self, tasks: Sequence[Task]) -> Iterator[Outcome]:
        places = _places(self._ray, self._on_gpus)[: len(tasks)]
        logger.info(f"Ray workers: {len(places)}")
        for place in places:
            self._start(place)
        self._spare_starts = _ATTEMPTS * len(places)
        yield from self._do(_groups([task for task in tasks if not task.is_listing], len(places)))
        yield from self._do([[task] for task in tasks if task.is_listing])

    def _do(self, groups: list[list[Task]]) -> Iterator[Outcome]:
        self._waiting.extend((group, 1) for group in groups)
        while self._waiting or self._is_working():
            while self._waiting and self._idle:
                (group, attempt), worker = self._waiting.popleft(), self._idle.pop()
                self._errands[worker.actor.do.remote(group)] = replace(worker, tasks=group, attempt=attempt)
            self._say_if_waiting()
            done = self._errands and self._ray.wait(list(self._errands), timeout=5)[0]
            if done:
                yield from self._collect(done[0])
            elif not (self._errands and _places(self._ray, self._on_gpus)):
                raise BackendError("the Ray cluster has no workers; when it has, repeat the command")

    def _is_working(self) -> bool:
        return any(errand.tasks for errand in self._errands.values())

    def _say_if_waiting(self) -> None:
        if self._is_working():
            self._next_word = time.monotonic() + _PATIENCE
        elif time.monotonic() > self._next_word:
            kind = "GPU" if any("num_gpus" in errand.place for errand in self._errands.values()) else "CPU"
            free, total = (x.get(kind, 0) for x in (self._ray.available_resources(), self._ray.cluster_resources()))
            logger.warning(f"Waiting for Ray to start a worker: {free:g} of the cluster's {total:g} {kind}s are free")
            self._next_word = time.monotonic() + _REMINDER

    def close(self) -> None:
        for errand in self._errands.values():
            self._dismiss(errand)
        self._ray.shutdown()

    def _start(self, place: dict[str, float]) -> None:
        actor = self._ray.remote(_Worker).options(**place).remote()
        self._errands[actor.open.remote(*self._opening)] = _Errand(actor, place)

    def _collect(self, reference: Any) -> list[Outcome]:
        errand = self._errands.pop(reference)
        try:
            answer = self._ray.get(reference)
        except self._ray.exceptions.RayTaskError as error:
            raise BackendError(f"a Ray worker failed: {error}") from error
        except self._ray.exceptions.RayError as error:
            return self._replace(errand, error)
        if isinstance(answer, Exception):
            raise answer
        self._idle.append(_Errand(errand.actor, errand.place, errand.tag or answer))
        # After a death, a file that is done already is one that the worker had just finished.
        was_new = {Fate.ALREADY_DONE: Fate.RESTORED} if errand.attempt > 1 else {}
        return [replace(x, fate=was_new.get(x.fate, x.fate)) for x in answer] if errand.tasks else []

    def _replace(self, dead: _Errand, error: Exception) -> list[Outcome]:
        self._spare_starts -= not dead.tasks
        if self._spare_starts < 0:
            raise BackendError(f"Ray's workers die as they start: {error}") from error
        logger.warning(f"A Ray worker died with {len(dead.tasks)} files under way; another takes its place")
        self._dismiss(dead)
        self._start(dead.place)
        if dead.attempt == _ATTEMPTS:
            paths = [task.source.path for task in dead.tasks]
            return [Outcome(path, Fate.FAILED, f"{printable(path)}: {_ATTEMPTS} workers died on it") for path in paths]
        # One by one, so that a file which kills workers takes no others along.
        self._waiting.extendleft(([task], dead.attempt + 1) for task in dead.tasks)
        return []

    def _dismiss(self, errand: _Errand) -> None:
        self._ray.kill(errand.actor)
        for folder in {task.target.parent for task in errand.tasks}:
            remove_hidden(folder, str(errand.tag))


def _groups(tasks: Sequence[Task], workers: int) -> list[list[Task]]:
    """Videos and recordings first, the largest first, so that none is left to run by itself at the end."""
    images = [task for task in tasks if task.is_photo]
    others = sorted((task for task in tasks if not task.is_photo), key=lambda task: -task.source.path.stat().st_size)
    size = max(1, min(_GROUP, len(images) // (4 * max(1, workers))))
    return [*([task] for task in others), *(images[first : first + size] for first in range(0, len(images), size))]
