"""Simulated cameras through the live pipeline, against a backend that only takes a fixed time."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.timing.faults import with_faults
from runtime import LivePipeline, Restorer
from runtime.backends.onnx_backend import OnnxRunner

RATE = 30


@dataclass(frozen=True)
class Load:
    cameras: int
    #: The backend's seconds a frame.
    delay: float
    deadline: float
    has_faults: bool = False


@contextmanager
def fixed_delay(restorer: Restorer, load: Load) -> Iterator[list[float]]:
    """Gives the time that each call took."""
    formats, times = restorer.formats, []
    result = np.full(formats.output_shape(restorer.sizes[0]), 128, formats.output_dtype)

    def run(*_: Any) -> tuple[Any, bool]:
        start = time.monotonic()
        time.sleep(load.delay)
        times.append(time.monotonic() - start)
        return result, True

    with mock.patch.object(OnnxRunner, "run", with_faults(run, 3 * load.deadline) if load.has_faults else run):
        yield times


def run_cameras(restorer: Restorer, load: Load, seconds: float) -> dict[str, Any]:
    """The cameras are triggered together. Every figure is taken outside the pipeline, as its caller sees it."""
    names, ticks = [f"camera {x}" for x in range(load.cameras)], round(RATE * seconds)
    frame = np.random.default_rng(0).integers(256, size=restorer.formats.input_shape(restorer.sizes[0]), dtype=np.uint8)

    def trigger() -> None:
        start = time.monotonic()
        for tick in range(ticks):
            time.sleep(max(0, start + tick / RATE - time.monotonic()))
            for name in names:
                live.submit(frame, time.monotonic(), name)
        live.finish()

    statuses, restored, ages, last, out_of_order = Counter[str](), Counter[str](), [], dict.fromkeys(names, -1), 0
    with LivePipeline(restorer, load.deadline, cameras=names) as live, fixed_delay(restorer, load):
        threading.Thread(target=trigger, daemon=True).start()
        for result in live:
            ages.append(time.monotonic() - result.timestamp)
            statuses[result.status] += 1
            restored[result.camera] += result.status == "restored"
            out_of_order += result.index <= last[result.camera]
            last[result.camera] = result.index
    frames, shares = ticks * load.cameras, [restored[name] / ticks for name in names]
    return {
        "cameras": load.cameras,
        "backend_ms": 1000 * load.delay,
        "faults": "yes" if load.has_faults else "no",
        "restored_percent": round(100 * statuses["restored"] / frames, 1),
        "percent_of_capacity": round(100 * statuses["restored"] / min(frames, seconds / load.delay), 1),
        "least_camera_percent": round(100 * min(shares), 1),
        "most_camera_percent": round(100 * max(shares), 1),
        "raw": statuses.total() - statuses["restored"],
        "dropped": frames - statuses.total(),
        "out_of_order": out_of_order,
        "p99_age_ms": round(1000 * float(np.percentile(ages, 99)), 1),
        "worst_age_ms": round(1000 * max(ages), 1),
    }
