"""Working on several frames or files at once, so that decoding, restoring and encoding overlap."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
#: One more than the cores, for the one that waits for the network or the disk. Each holds a few frames in memory.
THREADS = min(len(os.sched_getaffinity(0)) + 1, 12)


def overlapped(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> Generator[_Result, None, None]:
    """`map`, in order, on threads. It reads only a little ahead, and gives all that came before a fault in `items`."""
    pool, pending = ThreadPoolExecutor(THREADS), deque[Future[_Result]]()
    fault: Exception | None = None
    try:
        remaining = iter(items)
        while True:
            try:
                pending.append(pool.submit(work, next(remaining)))
            except StopIteration:
                break
            except Exception as error:
                fault = error
                break
            if len(pending) > 2 * THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # Work may wait for earlier work, so nothing is cancelled before one that has begun.
        while pending and pending.pop().cancel():
            pass
        pool.shutdown()
    if fault:
        raise fault


def in_background(work: Callable[[], _Result]) -> Future[_Result]:
    """Unlike a pool's thread, its own does not hold up the program's end."""
    future = Future[_Result]()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
