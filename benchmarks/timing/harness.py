"""Timing cases in turns. Each has its own process, so one that runs out of memory does not end the others."""

from __future__ import annotations

import pkgutil
import re
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import psutil
from tqdm import tqdm

from export.child_process import ChildCrash, ChildProcess, ChildTimeout
from runtime.backends import devices
from runtime.backends.checks import MOST_RUNS, percentiles
from runtime.frames import Frame

OUT_OF_MEMORY = "ran out of memory"
#: The openers go by name, so that each process imports only its own backend.
TORCH, ONNX = "benchmarks.timing.torch_runs:open_torch", "benchmarks.timing.runs:open_onnx"
NEW_ENGINE, BUNDLES_ENGINE = "benchmarks.timing.runs:open_new_engine", "benchmarks.timing.runs:open_bundles_engine"
#: In seconds. Opening a case can include building its engine.
_LONGEST_CALL, _LONGEST_TURN = 3600, 0.25
_WARM_UPS = 2

#: Restores one frame, and gives the seconds of the compute alone and from host frame to host frame.
Run = Callable[[], tuple[float, float]]


@dataclass(eq=False)
class Case:
    name: str
    #: The function that opens it, as "module:name". It is given the frame, the number of threads and `arguments`.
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

    @property
    def note(self) -> str | None:
        return self.reason or "; ".join(self.notes) or None

    def figures(self) -> dict[str, Any]:
        if self.reason:
            return {"case": self.name, "note": self.reason}
        compute, whole = (percentiles(times) for times in zip(*self.runs, strict=True))
        frame_times = [1000 * seconds for _, seconds in self.runs]
        return {
            "case": self.name,
            "compute_ms": compute["p50"],
            "frame_ms": whole["p50"],
            "p99_ms": whole["p99"],
            "range_ms": f"{min(frame_times):.5g} to {max(frame_times):.5g}",
            "fps": float(f"{1000 / whole['p50']:.3g}"),
            "runs": len(self.runs),
            "peak_mb": self.peak_mb,
            "gpu_mb": self.gpu_mb,
            "note": self.note,
        }


def failure(error: BaseException) -> str:
    return "failed: " + (str(error).strip().partition("\n")[0] or type(error).__name__)


class _CaseFailed(Exception):
    """Its message is the note of the case's row."""


#: In a case's process, the run that `_open` made.
_run: Run


def _open(case: Case, frame: Frame, threads: int) -> None:
    global _run
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # Short of memory, the kernel kills this process first.
    _run = pkgutil.resolve_name(case.opener)(frame, threads, *case.arguments)
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # Reset the peak, which may be a compiler's.


def _run_for(seconds: float) -> tuple[list[tuple[float, float]], int]:
    """At least one run. Also gives the process's peak of memory, in MB."""
    start = time.perf_counter()
    runs = [_run()]
    while time.perf_counter() - start < seconds and len(runs) < MOST_RUNS // 10:
        runs.append(_run())
    (peak_kb,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return runs, int(peak_kb) // 1000


def _with_short_errors(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:  # Whatever a backend raises, the other cases go on.
        lacks_memory = isinstance(error, MemoryError) or re.search("out of memory|allocate|bad_alloc", str(error))
        raise _CaseFailed(OUT_OF_MEMORY if lacks_memory else failure(error)) from None


class _Worker:
    """A case's process, as the parent sees it. A failure becomes the case's reason, and closes the process."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.seconds_spent = 0.0
        self.process = ChildProcess(reraise=(_CaseFailed,))

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return self.process.call(_with_short_errors, function, *arguments, timeout=_LONGEST_CALL)
        except _CaseFailed as error:
            self.case.reason = str(error)
        except ChildTimeout:
            self.case.reason = f"took over {_LONGEST_CALL} s"
        except ChildCrash as crash:
            was_killed = crash.status == -signal.SIGKILL
            self.case.reason = OUT_OF_MEMORY if was_killed else f"failed: its process ended with status {crash.status}"
        self.process.close()
        return None

    def run_for(self, seconds: float) -> list[tuple[float, float]]:
        answer = None if self.case.reason else self._call(_run_for, seconds)
        if answer is None:
            return []
        runs, self.case.peak_mb = answer
        return runs

    def record(self, runs: list[tuple[float, float]]) -> None:
        self.case.runs += runs
        self.seconds_spent += sum(whole for _, whole in runs)

    def warm_up(self, frame: Frame, threads: int, budget: float) -> None:
        self._call(_open, self.case, frame, threads)
        cold_runs = self.run_for(0)
        if any(whole > budget for _, whole in cold_runs):
            self.record(cold_runs)
            self.case.notes.append("one cold run, longer than the budget")
            return
        for _ in range(_WARM_UPS - 1):
            self.run_for(0)

    def needs_a_turn(self, budget: float) -> bool:
        return not self.case.reason and self.seconds_spent < budget and len(self.case.runs) < MOST_RUNS


def _free_gpu_mb() -> int | None:
    if not devices.find_gpus():
        return None
    with suppress(Exception):  # Without cuda-bindings there is no figure, and the timings still stand.
        from runtime.backends import cuda

        with cuda.Context(0).current():
            return cuda.call("cuMemGetInfo") // 10**6
    return None


def _take_turns(workers: list[_Worker], budget: float, progress: tqdm) -> None:
    """Times them all, then closes them and empties the list."""
    while any(worker.needs_a_turn(budget) for worker in workers):
        for worker in workers:
            if worker.needs_a_turn(budget):
                progress.set_description(f"Timing {worker.case.name}")
                worker.record(worker.run_for(min(_LONGEST_TURN, budget / 3)))
    while workers:
        workers.pop().process.close()


def time_cases(cases: Sequence[Case], frames: Sequence[Frame], threads: int, budget: float) -> None:
    """Fills in each case, on its frame. Those that do not fit in memory together are timed in groups, and say so."""
    pending = {case: frame for case, frame in zip(cases, frames, strict=True) if not case.reason}
    workers: list[_Worker] = []
    shared_memory: set[Case] = set()  # The cases that were open at the same time as another.
    is_first_group = True
    try:
        with tqdm(total=len(pending), unit="case", leave=False) as progress:
            for case, frame in pending.items():
                largest_mb = max((worker.case.peak_mb or 0 for worker in workers), default=0)
                if psutil.virtual_memory().available / 1e6 < 1.5 * largest_mb:
                    _take_turns(workers, budget, progress)
                    is_first_group = False
                if not is_first_group:
                    case.notes.append("not interleaved with the first cases, for lack of memory")
                progress.set_description(f"Opening {case.name}")
                free_mb = _free_gpu_mb()
                workers.append(_Worker(case))
                if len(workers) > 1:
                    shared_memory.update(worker.case for worker in workers)
                workers[-1].warm_up(frame, threads, budget)
                case.gpu_mb = None if free_mb is None else free_mb - (_free_gpu_mb() or 0)
                if not workers[-1].needs_a_turn(budget):
                    workers.pop().process.close()
                progress.update()
            _take_turns(workers, budget, progress)
    finally:
        for worker in workers:
            worker.process.close()
    for case, frame in pending.items():
        if case.reason == OUT_OF_MEMORY and case in shared_memory:
            case.reason, case.runs, case.notes = "", [], ["timed alone, for lack of memory"]
            time_cases([case], [frame], threads, budget)
