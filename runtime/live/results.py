"""What comes out of the live pipeline."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

Status = Literal["restored", "non-finite", "error", "late", "clear", "over-limit"]


@dataclass(frozen=True)
class Result:
    #: In the bundle's output format, and on the GPU if it came from there. Raw unless the status is "restored".
    frame: Any
    #: Counts its camera's frames from 0, so a gap is a dropped frame.
    index: int
    timestamp: Any
    status: Status
    #: For "error" and "non-finite", the message.
    detail: str
    camera: str
    #: How much the network changed the frame, in levels. None where it gave no result.
    change: float | None


@dataclass(frozen=True)
class Statistics:
    """`submitted` is always the sum of the other counts."""

    submitted: int
    restored: int
    non_finite: int
    errors: int
    late: int
    dropped: int
    pending: int
    #: Seconds from the start of `submit` to the end of `get`, over each camera's last 1,000 results.
    p50: float | None
    p99: float | None
    clear: int
    over_limit: int

    @classmethod
    def of(cls, counts: Counter[str], ages: Sequence[float]) -> Statistics:
        p50, p99 = np.percentile(ages, [50, 99]).tolist() if ages else (None, None)
        names = ("submitted", "restored", "non-finite", "error", "late", "dropped", "pending")
        return cls(*(counts[name] for name in names), p50, p99, counts["clear"], counts["over-limit"])  # type: ignore[call-arg]
