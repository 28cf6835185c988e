"""Timing a function in this process."""

from __future__ import annotations

import time
from collections.abc import Callable
from statistics import median


def seconds_of(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def median_ms(runs: int, work: Callable[..., object], *arguments: object) -> float:
    return 1000 * median(seconds_of(work, *arguments) for _ in range(runs))
