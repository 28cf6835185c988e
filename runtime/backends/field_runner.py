"""Running a bundle's field steps on a backend, once each has met its golden there."""

from __future__ import annotations

import io
import threading
import time
from collections import defaultdict
from typing import Any

import numpy as np

from runtime.backends.interface import Backend, Step
from runtime.bundle.field_steps import STEPS, Layout, StepName, golden_inputs, golden_sample, step_goldens_file
from runtime.bundle.folder import Bundle
from runtime.bundle.goldens import Goldens
from runtime.errors import FairweatherError, ParityError
from runtime.frames import Size

#: In levels. The steps are FP32 arithmetic, so only a rounding can differ; a gain can double one that came before it.
_LARGEST_ERROR, _MEAN_ERROR = 3, 0.1


class FieldRunner:
    """Any number of threads may call it. Each takes an execution context that is idle, so none waits for another."""

    def __init__(self, bundle: Bundle, backend: Backend, first_goldens: dict[Size, Goldens]) -> None:
        """It reads all that it needs from the bundle now, and loads each step when that is first used."""
        manifest = bundle.manifest
        self._backend, self._first_goldens = backend, first_goldens
        self._layouts = {graph.size: Layout(manifest.formats, graph.size, manifest.scale) for graph in manifest.graphs}
        self._expected = {size: bundle.read(step_goldens_file(size)) for size in self._layouts}
        self._idle: dict[tuple[Size, StepName], list[Step]] = defaultdict(list)
        self._proved: set[tuple[Size, StepName]] = set()
        self._lock, self._calls, self._is_closed = threading.Condition(), 0, False

    def run(self, size: Size, name: StepName, out: Any, **inputs: Any) -> Any:
        """Fills `out`, and returns it."""
        with self._lock:
            if self._is_closed:
                raise FairweatherError("this restorer is closed")
            idle = self._idle[size, name]
            step = idle.pop() if idle else None
            self._calls += 1
        try:
            step = step or self._open(size, name)
            step.run(inputs, out)
        finally:
            with self._lock:
                self._calls -= 1
                if step:
                    idle.append(step)
                self._lock.notify_all()
        return out

    def prove(self, *names: StepName) -> None:
        """Loads and checks these steps at every size now, so that no frame waits for that."""
        for size in self._layouts:
            for name in names:
                if (size, name) not in self._proved:
                    self._idle[size, name].append(self._open(size, name))

    def seconds(self, size: Size, name: StepName) -> float:
        """The time of one call on host arrays, the less of two."""
        layout, (frames, references) = self._layouts[size], self._first_goldens[size]
        inputs, out = golden_inputs(layout, name, frames[0], references[0]), layout.tensor(STEPS[name][1]).empty()
        times = []
        for _ in range(2):
            start = time.perf_counter()
            self.run(size, name, out, **inputs)
            times.append(time.perf_counter() - start)
        return min(times)

    def close(self, timeout: float) -> bool:
        """Waits for calls in progress. If one hangs it returns False, and frees nothing."""
        with self._lock:
            self._is_closed = True
            if not self._lock.wait_for(lambda: not self._calls, timeout):
                return False
            while self._idle:
                for step in self._idle.popitem()[1]:
                    step.close()
        return True

    def _open(self, size: Size, name: StepName) -> Step:
        layout = self._layouts[size]
        step = self._backend.open_step(layout, name)
        if (size, name) not in self._proved:
            check_step(step, name, layout, self._first_goldens[size], self._expected[size])
            self._proved.add((size, name))
        return step


def run_on_golden(step: Step, name: StepName, layout: Layout, goldens: Goldens) -> np.ndarray:
    frames, references = goldens
    output = layout.tensor(STEPS[name][1]).empty()
    step.run(golden_inputs(layout, name, frames[0], references[0]), output)
    return golden_sample(name, output)


def check_step(step: Step, name: StepName, layout: Layout, goldens: Goldens, expected_file: bytes) -> None:
    with np.load(io.BytesIO(expected_file)) as expected:
        errors = np.abs(run_on_golden(step, name, layout, goldens) - expected[name])
    # One rounding in a tiny frame is allowed, however few its values are.
    if not (errors.max() <= _LARGEST_ERROR and errors.sum() <= _MEAN_ERROR * errors.size + _LARGEST_ERROR):
        raise ParityError(
            f"the field's {name} step does not match its golden at {layout.size}, so it serves no frames: "
            f"it is off by {errors.mean():.2f} levels on average, and by up to {errors.max():.1f}"
        )
