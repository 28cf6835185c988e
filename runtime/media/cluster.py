"""Spreading files over a Ray cluster whose machines all see them at the same paths."""

from __future__ import annotations

import logging
import os
from collections import deque
from collections.abc import Callable, Generator, Sequence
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
    ray, errands = _connect(address), dict[Any, _Errand]()

    def start_worker(place: dict[str, float]) -> None:
        actor = ray.remote(_Worker).options(**place).remote()
        errands[actor.open.remote(open_batch, Path.cwd(), mark)] = _Errand(actor)
        places[actor] = place

    try:
        places: dict[Any, dict[str, float]] = {}
        for place in _places(ray, on_gpus)[: len(tasks)]:
            start_worker(place)
        logger.info(f"Restoring on {len(places)} Ray workers")
        waiting, idle, failed_starts = deque((x, 1) for x in _groups(tasks, len(places))), list[_Errand](), 0
        while waiting or any(errand.tasks for errand in errands.values()):
            while waiting and idle:
                (group, attempt), worker = waiting.popleft(), idle.pop()
                errands[worker.actor.do.remote(group, attempt > 1)] = replace(worker, tasks=group, attempt=attempt)
            if not (done := ray.wait(list(errands), timeout=5)[0] if errands else []):
                if not _places(ray, on_gpus):
                    raise BackendError("the Ray cluster has no workers left; repeat the command to go on")
                continue
            errand = errands.pop(done[0])
            try:
                answer = ray.get(done[0])
            except ray.exceptions.RayTaskError as error:
                raise BackendError(f"a Ray worker failed: {error}") from error
            except ray.exceptions.RayError as error:
                if (failed_starts := failed_starts + (not errand.tasks)) > _ATTEMPTS * len(places):
                    raise BackendError(f"Ray's workers die as they start: {error}") from error
                logger.warning(f"A Ray worker died with {len(errand.tasks)} files under way; another takes its place")
                _dismiss(ray, errand)
                start_worker(places.pop(errand.actor))
                if errand.attempt < _ATTEMPTS:  # One by one, so that a file which kills workers takes no others along.
                    waiting.extendleft(([task], errand.attempt + 1) for task in errand.tasks)
                else:
                    yield from (
                        Outcome(x.source.path, Fate.FAILED, f"{x.source.path}: {_ATTEMPTS} workers died on it")
                        for x in errand.tasks
                    )
                continue
            if isinstance(answer, Exception):
                raise answer
            idle.append(_Errand(errand.actor, errand.tag or answer))
            for outcome in answer if errand.tasks else ():
                # The worker that died had just finished it.
                is_new = errand.attempt > 1 and outcome.fate == Fate.ALREADY_DONE
                yield replace(outcome, fate=Fate.RESTORED) if is_new else outcome
    finally:
        for errand in errands.values():
            _dismiss(ray, errand)
        ray.shutdown()


def _dismiss(ray: Any, errand: _Errand) -> None:
    ray.kill(errand.actor)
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
