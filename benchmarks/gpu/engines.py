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
from export.engines.targets import target_with_no_engine
from runtime.backends.onnx_backend import has_cuda_provider
from runtime.backends.table import TENSORRTS
from runtime.bundle.choices import Flavour
from runtime.bundle.folder import Bundle
from runtime.verify import measure_bundle


@contextmanager
def _bundle(source: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "bundle")
        if source:
            yield shutil.copytree(source, path)
        else:
            yield export.build_bundle("starter", path, size="640x360", target=target_with_no_engine()).path


def _verified(path: Path, backend: str) -> dict[str, Any]:
    report = measure_bundle(Bundle(path), backend, 0, seconds=2)
    if not report["passed"]:
        raise AssertionError(f"the goldens are missed: {report['sizes']}")
    return {key: report[key] for key in ("served", "backend", "sizes")}


def choose_and_verify(flavour: Flavour, source: str) -> dict[str, Any]:
    if flavour == "rtx":
        from benchmarks.gpu.one_convolution import try_rtx

        try_rtx()  # If it refuses this GPU, the check is skipped with its words.
    with _bundle(source) as path:
        table = finish_bundle(path, "local", flavour)
        return {"choice": table.splitlines(), **_verified(path, TENSORRTS[flavour].name)}


def onnx_runtime(source: str) -> dict[str, Any]:
    if not has_cuda_provider():
        raise Skipped("not installed: onnxruntime-gpu")
    with _bundle(source) as path:
        return _verified(path, "cuda")
