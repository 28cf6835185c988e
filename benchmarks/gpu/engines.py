"""A whole first start on a real GPU: of the starter, or of a copy of the user's bundle."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import export
from benchmarks.gpu.checks import Skipped
from export.engines.finishing import finish_bundle
from runtime.backends import devices
from runtime.backends.onnx_backend import has_cuda_provider
from runtime.backends.table import TENSORRTS
from runtime.bundle.choices import Flavour
from runtime.bundle.folder import Bundle
from runtime.verify import measure_bundle

#: The Jetsons, and data centre chips.
_NOT_FOR_RTX = ("8.7", "9.0", "10.0", "11.0")


@contextmanager
def _bundle(source: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "bundle")
        if source:
            yield shutil.copytree(source, path)
        else:  # For a board that this machine is not: that gives every candidate, and no engine yet.
            target = "thor" if devices.find_gpus()[0].compute_capability == "8.7" else "orin"
            yield export.build_bundle("starter", path, size="640x360", target=target).path


def _verified(path: Path, backend: str) -> dict[str, Any]:
    report = measure_bundle(Bundle(path), backend, 0, seconds=2)
    if not report["passed"]:
        raise AssertionError(f"the goldens are missed: {report['sizes']}")
    return {key: report[key] for key in ("served", "backend", "sizes")}


def choose_and_verify(flavour: Flavour, source: str) -> dict[str, Any]:
    if TENSORRTS[flavour].compiles_on_load and devices.find_gpus()[0].compute_capability in _NOT_FOR_RTX:
        raise Skipped("TensorRT-RTX has no target for this GPU")
    with _bundle(source) as path:
        table = finish_bundle(path, "local", flavour)
        return {"choice": table.splitlines(), **_verified(path, TENSORRTS[flavour].name)}


def onnx_runtime(source: str) -> dict[str, Any]:
    if not has_cuda_provider():
        raise Skipped("not installed: onnxruntime-gpu")
    with _bundle(source) as path:
        return _verified(path, "cuda")
