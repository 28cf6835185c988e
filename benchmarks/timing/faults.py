"""A backend that goes wrong at fixed intervals."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from typing import Any

from runtime import BackendError

#: A runner's `run`: it gives the result, and whether that is finite.
Run = Callable[..., tuple[Any, bool]]
#: One call in so many fails, gives a result that is not finite, or stalls.
_FAILS, _NOT_FINITE, _STALLS = 97, 89, 211


def with_faults(run: Run, stall: float) -> Run:
    calls = itertools.count(1)

    def faulty(*arguments: Any) -> tuple[Any, bool]:
        call = next(calls)
        if call % _FAILS == 0:
            raise BackendError("injected")
        if call % _STALLS == 0:
            time.sleep(stall)
        return run(*arguments)[0], call % _NOT_FINITE != 0

    return faulty
