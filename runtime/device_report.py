"""Parity, latency and versions of a bundle on this machine."""

from __future__ import annotations

import platform
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import asdict
from importlib import metadata
from typing import Any

import numpy as np
from tqdm import tqdm

from runtime.backend import Lane
from runtime.bundle import Bundle
from runtime.choice import open_backend
from runtime.goldens import check_goldens, load_goldens
from runtime.images import Frame

_PACKAGES = ("fairweather", "numpy", "onnxruntime", "onnxruntime-gpu", "cuda-bindings")
MOST_RUNS, _FEWEST_RUNS, _RUNS_FOR_P99 = 1000, 3, 100


def measure_bundle(bundle: Bundle, backend_name: str, device: int, seconds: float) -> dict[str, Any]:
    """Checks every file and every golden, whatever has passed before; then times each size for about `seconds`."""
    manifest = bundle.manifest
    sizes: dict[str, dict[str, Any]] = {}
    for name in (manifest.weights, *(graph.onnx for graph in manifest.graphs)):
        bundle.file(name)
    for engine in (engine for graph in manifest.graphs for engine in graph.engines):
        bundle.file(engine.file)
    with closing(open_backend(bundle, backend_name, device)) as backend:
        for graph in manifest.graphs:
            with closing(backend.open_lane(graph)) as lane:
                checks = tqdm(check_goldens(bundle, graph, lane), str(graph.size), len(graph.goldens), unit="frame")
                sizes[str(graph.size)] = {
                    "goldens": [
                        {"name": c.golden.name, "result": c.result, "budget": c.golden.budget, "breaches": c.breaches}
                        for c in checks
                    ],
                    "cuda_graph": getattr(lane, "uses_cuda_graph", False),
                    "latency_ms": _time(lane, load_goldens(bundle, graph)[0][0], seconds) if seconds else None,
                }
    return {
        "passed": not any(golden["breaches"] for size in sizes.values() for golden in size["goldens"]),
        "bundle": manifest.model_dump(include={"network", "checkpoint_sha256", "precision", "sort", "formats"}),
        "backend": {"name": backend.name, "version": backend.version},
        "gpu": backend.gpu and {key: value for key, value in asdict(backend.gpu).items() if key != "uuid"},
        "system": {"platform": platform.platform(), "python": platform.python_version(), **_versions()},
        "sizes": sizes,
    }


def _time(lane: Lane, frame: Frame, seconds: float) -> dict[str, Any]:
    """From a host frame to a host frame."""
    times: list[float] = []
    while len(times) < _FEWEST_RUNS or (sum(times) < seconds and len(times) < MOST_RUNS):
        start = time.perf_counter()
        lane.run(frame, None)
        times.append(time.perf_counter() - start)
    return percentiles(times)


def percentiles(times: Sequence[float]) -> dict[str, Any]:
    """From seconds to milliseconds."""
    p50, p99 = (1000 * np.percentile(times, [50, 99])).round(3).tolist()
    return {"runs": len(times), "p50": p50, "p99": p99 if len(times) >= _RUNS_FOR_P99 else None}


def _versions() -> dict[str, str]:
    versions = {}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
