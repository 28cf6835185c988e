"""Spreading files over a Ray cluster whose machines all see them at the same paths."""

from __future__ import annotations

import logging
import os
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from runtime.errors import BackendError, FairweatherError
from runtime.files import remove_hidden
from runtime.media.batch import Batch
from runtime.media.images import ImageFile
from runtime.media.tasks import Fate, Outcome, Task

logger = logging.getLogger("fairweather.runtime")

#: Images go in groups, so that a worker can overlap them. A file is tried on this many workers that die.
_GROUP, _ATTEMPTS = 16, 3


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

    def do(self, tasks: list[Task], is_retry: bool) -> list[Outcome]:
        if is_retry:
            self._batch.ledger.read()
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
    if is_local := not (address or os.environ.get("RAY_ADDRESS")):
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On any system, this keeps Ray on the loopback address.
    import ray

    try:
        options = {"address": "local", "include_dashboard": False} if is_local else {"address": address or None}
        ray.init(**options, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise BackendError(f"Ray cannot be reached at {address}: {error}") from error
    return ray


def _places(ray: Any, on_gpus: bool) -> list[dict[str, float]]:
    """What each worker reserves: a GPU, or else a machine's CPUs."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if on_gpus and (gpus := int(sum(node.get("GPU", 0) for node in nodes))):
        return [{"num_gpus": 1, "num_cpus": 0}] * gpus
    return [{"num_cpus": cpus} for cpus in sorted((node["CPU"] for node in nodes if node.get("CPU")), reverse=True)]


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
        self._spare_starts = 0

    def run(self, tasks: Sequence[Task]) -> Iterator[Outcome]:
        places = _places(self._ray, self._on_gpus)[: len(tasks)]
        logger.info(f"Ray workers: {len(places)}")
        for place in places:
            self._start(place)
        self._spare_starts = _ATTEMPTS * len(places)
        self._waiting.extend((group, 1) for group in _groups(tasks, len(places)))
        while self._waiting or any(errand.tasks for errand in self._errands.values()):
            while self._waiting and self._idle:
                (group, attempt), worker = self._waiting.popleft(), self._idle.pop()
                self._errands[worker.actor.do.remote(group, attempt > 1)] = replace(
                    worker, tasks=group, attempt=attempt
                )
            if done := self._errands and self._ray.wait(list(self._errands), timeout=5)[0]:
                yield from self._collect(done[0])
            elif not (self._errands and _places(self._ray, self._on_gpus)):
                raise BackendError("the Ray cluster has no workers; when it has, repeat the command")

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
            return [Outcome(path, Fate.FAILED, f"{path}: {_ATTEMPTS} workers died on it") for path in paths]
        # One by one, so that a file which kills workers takes no others along.
        self._waiting.extendleft(([task], dead.attempt + 1) for task in dead.tasks)
        return []

    def _dismiss(self, errand: _Errand) -> None:
        self._ray.kill(errand.actor)
        for folder in {task.target.parent for task in errand.tasks}:
            remove_hidden(folder, str(errand.tag))


def _groups(tasks: Sequence[Task], workers: int) -> list[list[Task]]:
    """Videos and recordings first, the largest first, so that none is left to run by itself at the end."""
    images = [task for task in tasks if isinstance(task.source, ImageFile)]
    others = sorted(
        (x for x in tasks if not isinstance(x.source, ImageFile)), key=lambda x: -x.source.path.stat().st_size
    )
    size = max(1, min(_GROUP, len(images) // (4 * max(1, workers))))
    return [*([task] for task in others), *(images[first : first + size] for first in range(0, len(images), size))]
