"""Holding a backend to a bundle's goldens, remembering that it passed, and timing it."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from runtime.backends.interface import Backend, Runner
from runtime.bundle import parity
from runtime.bundle.folder import Bundle
from runtime.bundle.goldens import Goldens, load_goldens
from runtime.bundle.manifest import Golden, Graph
from runtime.cache import cache_entry, read_from_cache, write_to_cache
from runtime.errors import ParityError
from runtime.frames import Frame

logger = logging.getLogger("fairweather.runtime")

BLIND = "PyTorch differs so much from itself on its frames that a wrong result would pass too"
MOST_RUNS, _FEWEST_RUNS, _RUNS_FOR_P99 = 1000, 3, 100


@dataclass(frozen=True)
class Check:
    golden: Golden
    result: parity.Measures
    breaches: list[str]


def check_goldens(bundle: Bundle, graph: Graph, runner: Runner, goldens: Goldens | None = None) -> Iterator[Check]:
    """All of them, or the first few that are given."""
    for golden, frame, reference in zip(graph.goldens, *goldens or load_goldens(bundle, graph), strict=not goldens):
        restored, finite = runner.run(frame, None)
        result = parity.measure(bundle.manifest.formats.output_to_rgb(restored), reference, golden.objects)
        breaches = [] if finite else [f"frame '{golden.name}': the output is not finite"]
        yield Check(golden, result, breaches + parity.breaches(golden.name, result, golden.device_budget))


def prove(bundle: Bundle, graph: Graph, backend: Backend, runner: Runner, first: Goldens | None = None) -> Goldens:
    """Checks every golden the first time on a GPU. Otherwise it checks the first alone, as a warm-up.

    Returns that one. Given it as `first`, it proves another runner of the same backend without reading the bundle.
    """
    frames, references = first or load_goldens(bundle, graph)
    budgets = [golden.device_budget for golden in graph.goldens]
    proof = f"{backend.identity(graph)} {bundle.manifest.files[graph.goldens_file]} {budgets}"
    record = cache_entry("passed", proof)
    # On the CPU, the build's gate has run every golden through this graph.
    is_new = first is None and backend.gpu is not None and read_from_cache(record) is None
    first = frames[:1].copy(), references[:1].copy()
    for check in check_goldens(bundle, graph, runner, None if is_new else first):
        if check.breaches:
            command = bundle.finishing_command("local")
            way_on = f". To have this GPU choose a graph that passes, run: {command}" if backend.kind.flavour else ""
            raise ParityError(
                f"{backend.kind.name} does not match PyTorch at {graph.size}, so it serves no frames: "
                f"{'; '.join(check.breaches)}. `python -m runtime.verify` shows every figure{way_on}"
            )
    if is_new:
        if not graph.is_blind:
            logger.info(f"{backend.kind.name} passed all {len(graph.goldens)} goldens at {graph.size}")
        write_to_cache(record, backend.identity(graph).encode())
    return first


def time_runner(runner: Runner, frame: Frame, seconds: float) -> dict[str, Any]:
    """The latency from a host frame to a host frame, over about `seconds`."""
    times: list[float] = []
    while len(times) < _FEWEST_RUNS or (sum(times) < seconds and len(times) < MOST_RUNS):
        start = time.perf_counter()
        runner.run(frame, None)
        times.append(time.perf_counter() - start)
    return percentiles(times)


def percentiles(times: Sequence[float]) -> dict[str, Any]:
    """The median and p99, in milliseconds, of times in seconds."""
    p50, p99 = (1000 * np.percentile(times, [50, 99])).round(3).tolist()
    return {"runs": len(times), "p50": p50, "p99": p99 if len(times) >= _RUNS_FOR_P99 else None}
