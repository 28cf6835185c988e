"""What comes out of the live pipeline."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

Status = Literal["restored", "carried", "non-finite", "error", "late", "clear", "over-limit"]


@dataclass(frozen=True)
class Result:
    #: In the bundle's output format, and on the GPU if it came from there. Raw unless "restored" or "carried".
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
    carried: int
    #: Seconds between a carried frame and the one that its field came from: the most, of each camera's last 1,000.
    oldest_field: float | None

    @classmethod
    def of(cls, counts: Counter[str], ages: Sequence[float], field_ages: Sequence[float]) -> Statistics:
        p50, p99 = np.percentile(ages, [50, 99]).tolist() if ages else (None, None)
        return cls(
            submitted=counts["submitted"],
            restored=counts["restored"],
            non_finite=counts["non-finite"],
            errors=counts["error"],
            late=counts["late"],
            dropped=counts["dropped"],
            pending=counts["pending"],
            p50=p50,
            p99=p99,
            clear=counts["clear"],
            over_limit=counts["over-limit"],
            carried=counts["carried"],
            oldest_field=max(field_ages, default=None),
        )
