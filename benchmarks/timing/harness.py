"""Timing cases in turns, each in a process of its own: one that runs out of memory takes no other with it."""

from __future__ import annotations

import importlib
import multiprocessing
import re
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Literal

import numpy as np
import psutil
from tqdm import tqdm

from runtime.backends import devices
from runtime.backends.checks import MOST_RUNS, percentiles
from runtime.frames import Frame

OUT_OF_MEMORY = "ran out of memory"
#: In seconds.
_LONGEST_OPENING, _LONGEST_CLOSING, _TURN = 3600, 5, 0.25
_WARM_UPS = 2


@dataclass(eq=False)
class Case:
    name: str
    #: The function that opens it, as "module:name", and what that takes after the frame and the threads.
    opener: str = ""
    arguments: tuple[Any, ...] = ()
    #: Why it is absent, or how it failed.
    reason: str = ""
    is_absent: bool = False
    #: Whose way of running the network it is, and where that runs.
    kind: Literal["eager", "compile", "form", "stock", "ours"] = "ours"
    on_gpu: bool = False
    #: Seconds of compute, and from frame to frame, for each run.
    runs: list[tuple[float, float]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    peak_mb: int | None = None
    gpu_mb: int | None = None

    @property
    def frame_ms(self) -> float | None:
        """The median from frame to frame, if it was timed."""
        return None if self.reason else percentiles([whole for _, whole in self.runs])["p50"]

    def figures(self) -> dict[str, Any]:
        if self.reason:
            return {"case": self.name, "note": self.reason}
        compute, whole = (percentiles(times) for times in zip(*self.runs, strict=True))
        return {
            "case": self.name,
            "compute_ms": compute["p50"],
            "frame_ms": whole["p50"],
            "p99_ms": whole["p99"],
            "range_ms": "{:.5g} to {:.5g}".format(*1000 * np.quantile(np.array(self.runs)[:, 1], [0, 1])),
            "fps": float(f"{1000 / whole['p50']:.3g}"),
            "runs": len(self.runs),
            "peak_mb": self.peak_mb,
            "gpu_mb": self.gpu_mb,
            "note": "; ".join(self.notes) or None,
        }


def failure(error: BaseException) -> str:
    return "failed: " + (str(error).strip().partition("\n")[0] or type(error).__name__)


def _serve(parent: Connection, case: Case, frame: Frame, threads: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # The kernel takes this process before any other.
    try:
        module, name = case.opener.split(":")
        run = getattr(importlib.import_module(module), name)(frame, threads, *case.arguments)
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")  # Reset the peak, which may be a compiler's.
        parent.send(None)
        while (seconds := parent.recv()) is not None:
            start, runs = time.perf_counter(), [run()]
            while time.perf_counter() - start < seconds and len(runs) < MOST_RUNS // 10:
                runs.append(run())
            parent.send((runs, int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) // 1000))
    except Exception as error:  # Whatever a backend raises, the other cases go on.
        lacks_memory = isinstance(error, MemoryError) or re.search("out of memory|allocate|bad_alloc", str(error))
        parent.send(OUT_OF_MEMORY if lacks_memory else failure(error))


class _Worker:
    def __init__(self, case: Case, frame: Frame, threads: int) -> None:
        self.case, self.spent, context = case, 0.0, multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, case, frame, threads))
        self._process.start()
        theirs.close()

    def answer(self) -> Any:
        try:
            answer = self._pipe.recv() if self._pipe.poll(_LONGEST_OPENING) else f"took over {_LONGEST_OPENING} s"
        except (EOFError, ConnectionError):
            self._process.join()
            status = self._process.exitcode
            answer = OUT_OF_MEMORY if status == -signal.SIGKILL else f"failed: its process ended with status {status}"
        if isinstance(answer, str):
            self.case.reason = answer
            self.close()
        return answer

    def turn(self, seconds: float) -> list[tuple[float, float]]:
        if self.case.reason:
            return []
        with suppress(ConnectionError):
            self._pipe.send(seconds)
        if isinstance(answer := self.answer(), str):
            return []
        runs, self.case.peak_mb = answer
        return runs

    def warm_up(self, budget: float) -> None:
        self.answer()
        for index in range(_WARM_UPS):
            runs = self.turn(0)
            if index == 0 and runs and runs[0][1] > budget:
                self.case.runs, self.spent = runs, runs[0][1]
                self.case.notes.append("one cold run, longer than the budget")
                return

    def close(self) -> None:
        with suppress(ConnectionError):
            self._pipe.send(None)
        self._process.join(_LONGEST_CLOSING)
        self._process.kill()
        self._process.join()


def _free_gpu_mb() -> int | None:
    if not devices.find_gpus():
        return None
    with suppress(Exception):  # Without cuda-bindings there is no figure, and the timings still stand.
        from runtime.backends import cuda

        with cuda.Context(0).current():
            return cuda.call("cuMemGetInfo") // 10**6
    return None


def _take_turns(workers: list[_Worker], budget: float, progress: tqdm) -> None:
    while live := [w for w in workers if not w.case.reason and w.spent < budget and len(w.case.runs) < MOST_RUNS]:
        for worker in live:
            progress.set_description(f"Timing {worker.case.name}")
            worker.case.runs += (runs := worker.turn(min(_TURN, budget / 3)))
            worker.spent += sum(whole for _, whole in runs)
    while workers:
        workers.pop().close()


def time_cases(cases: Sequence[Case], frames: Sequence[Frame], threads: int, budget: float) -> None:
    """Fills in each case, on its frame. Those that do not fit in memory together are timed in groups, and say so."""
    pending, workers, groups = [case for case in cases if not case.reason], list[_Worker](), 1
    crowded, frame_of = set[Case](), dict(zip(cases, frames, strict=True))
    try:
        with tqdm(total=len(pending), unit="case", leave=False) as progress:
            for case in pending:
                largest = max((worker.case.peak_mb or 0 for worker in workers), default=0)
                if workers and psutil.virtual_memory().available / 1e6 < 1.5 * largest:
                    _take_turns(workers, budget, progress)
                    groups += 1
                if groups > 1:
                    case.notes.append("not interleaved with the first cases, for lack of memory")
                progress.set_description(f"Opening {case.name}")
                crowded |= {case, *(worker.case for worker in workers)} if workers else set()
                free, worker = _free_gpu_mb(), _Worker(case, frame_of[case], threads)
                workers.append(worker)
                worker.warm_up(budget)
                case.gpu_mb = None if free is None else free - (_free_gpu_mb() or 0)
                if case.reason or worker.spent:
                    workers.pop().close()
                progress.update()
            _take_turns(workers, budget, progress)
    finally:
        for worker in workers:
            worker.close()
    for case in (case for case in pending if case.reason == OUT_OF_MEMORY and case in crowded):
        case.reason, case.runs, case.notes = "", [], ["timed alone, for lack of memory"]
        time_cases([case], [frame_of[case]], threads, budget)
