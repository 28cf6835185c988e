"""Simulated cameras through the live pipeline, against a backend that only takes a fixed time."""

from __future__ import annotations

import threading
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing.delayed_backend import DelayedRestorer, Delays
from runtime import LivePipeline

RATE = 30


def run_cameras(bundle: Path, delays: Delays, cameras: int, deadline: float, seconds: float) -> dict[str, Any]:
    """The cameras are triggered together. Ages and counts are taken outside the pipeline, as its caller sees them."""
    names, ticks = [f"camera {number}" for number in range(cameras)], round(RATE * seconds)

    def trigger() -> None:
        start = time.monotonic()
        for tick in range(ticks):
            time.sleep(max(0, start + tick / RATE - time.monotonic()))
            for name in names:
                live.submit(frame, time.monotonic(), name, copy=False, seconds=tick / RATE)
        live.finish()

    statuses, restored, ages = Counter[str](), Counter[str](), []
    last_index, out_of_order, good = dict.fromkeys(names, -1), 0, 0
    with DelayedRestorer(bundle, delays) as restorer, LivePipeline(restorer, deadline, cameras=names) as live:
        shape = restorer.formats.input_shape(restorer.sizes[0])
        frame = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        threading.Thread(target=trigger, daemon=True).start()
        for result in live:
            ages.append(time.monotonic() - result.timestamp)
            statuses[result.status] += 1
            restored[result.camera] += result.status == "restored"
            good += result.status in ("restored", "carried") and ages[-1] <= deadline
            out_of_order += result.index <= last_index[result.camera]
            last_index[result.camera] = result.index
    frames, shares = ticks * cameras, [restored[name] / ticks for name in names]
    oldest_field = live.statistics().oldest_field
    return {
        "backend_ms": 1000 * delays.network,
        "load_percent": round(100 * cameras * RATE * delays.network),
        "faults": "yes" if delays.stall else "no",
        "restored_or_carried_in_time_percent": round(100 * good / frames, 1),
        "restored_percent": round(100 * statuses["restored"] / frames, 1),
        "least_camera_percent": round(100 * min(shares), 1),
        "carried": statuses["carried"],
        "raw": statuses.total() - statuses["restored"] - statuses["carried"],
        "dropped": frames - statuses.total(),
        "out_of_order": out_of_order,
        "oldest_field_ms": oldest_field and round(1000 * oldest_field),
        "p99_age_ms": round(1000 * float(np.percentile(ages, 99)), 1),
        "worst_age_ms": round(1000 * max(ages), 1),
    }
