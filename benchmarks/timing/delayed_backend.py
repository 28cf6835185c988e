"""A backend that only waits, so that what is measured is the runtime around it."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.timing.faults import Run, with_faults
from runtime.backends.interface import Backend, Step
from runtime.backends.onnx_backend import OnnxBackend
from runtime.backends.table import BACKENDS
from runtime.bundle.field_steps import Layout, StepName
from runtime.bundle.folder import Bundle
from runtime.bundle.manifest import Graph
from runtime.frames import Frame
from runtime.restorer import Restorer


@dataclass(frozen=True)
class Delays:
    """In seconds."""

    network: float
    #: Of each of the field's steps. With None they really run, on the CPU.
    step: float | None = None
    #: If it is given, the network fails at fixed intervals, and sometimes stalls for this long.
    stall: float | None = None


class DelayedRestorer(Restorer):
    def __init__(self, bundle: Path, delays: Delays) -> None:
        self._delays = delays
        #: How long each call of the network took.
        self.backend_times: list[float] = []
        super().__init__(bundle, "cpu")

    def _open_backend(self, name: str, device: int) -> Backend:
        return _DelayedBackend(self.bundle, self._delays, self.backend_times)


class _DelayedBackend(OnnxBackend):
    def __init__(self, bundle: Bundle, delays: Delays, times: list[float]) -> None:
        super().__init__(bundle, BACKENDS["cpu"], None)
        self._delays, self._times = delays, times
        self._wait_or_fail = with_faults(self._wait, delays.stall) if delays.stall else self._wait
        self._steps: dict[tuple[Layout, StepName], Step] = {}

    def open_runner(self, graph: Graph) -> Any:
        return _DelayedRunner(super().open_runner(graph).run, self._wait_or_fail)

    def open_step(self, layout: Layout, name: StepName) -> Any:
        if self._delays.step is None:
            return super().open_step(layout, name)
        if (layout, name) not in self._steps:
            self._steps[layout, name] = _DelayedStep(super().open_step(layout, name), self._delays.step)
        return self._steps[layout, name]

    def _wait(self, result: Any) -> tuple[Any, bool]:
        start = time.monotonic()
        time.sleep(self._delays.network)
        self._times.append(time.monotonic() - start)
        return result, True


class _DelayedRunner:
    """Its first call is the proof on a golden, and is real. Later ones wait, and give that result again."""

    uses_cuda_graph = False

    def __init__(self, real: Run, wait: Run) -> None:
        self._real, self._wait, self._result = real, wait, None

    def run(self, frame: Frame, out: Any) -> tuple[Any, bool]:
        if self._result is not None:
            return self._wait(self._result)
        self._result, is_finite = self._real(frame, out)
        return self._result, is_finite

    def close(self) -> None:
        self._result = None


class _DelayedStep:
    """Its first call is real too. Later ones wait: a picture is left unwritten, and the moments are of no change."""

    def __init__(self, real: Step, seconds: float) -> None:
        self._real, self._seconds, self._is_proved = real, seconds, False

    def run(self, inputs: Mapping[str, Any], out: Any) -> None:
        if not self._is_proved:
            self._is_proved = True
            self._real.run(inputs, out)
            return
        time.sleep(self._seconds)
        if out.ndim == 4:
            out.fill(0)

    def close(self) -> None:
        self._real.close()
