"""The conditions that every figure is published with."""

from __future__ import annotations

import json
import os
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any

from runtime.backends.devices import find_gpus
from runtime.files import write_whole

CORES = len(os.sched_getaffinity(0))
_PACKAGES = ("fairweather", "torch", "onnx", "numpy", "tensorrt", "polygraphy", "transformers")


def describe_machine() -> dict[str, Any]:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "cpu": processor[1] if processor else platform.machine(),
        "cores": CORES,
        "memory_gb": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30),
        "gpus": [gpu.name for gpu in find_gpus()],
        "python": platform.python_version(),
        "packages": installed_versions(_PACKAGES),
    }


def installed_versions(prefixes: tuple[str, ...]) -> dict[str, str]:
    """Of the packages whose names start so. Of two with one name, it gives the one that Python imports."""
    versions: dict[str, str] = {}
    for package in metadata.distributions():
        if (package.name or "").lower().startswith(prefixes):
            versions.setdefault(package.name, package.version)
    return versions


def save_results(path: Path | None, results: Any) -> None:
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, json.dumps({"machine": describe_machine(), "results": results}, indent=1).encode())
