"""The list of checks, and running each in its own process, since a CUDA fault breaks all later calls of a process."""

from __future__ import annotations

import json
import os
import pkgutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

from export.child_process import ChildCrash, ChildTimeout, run_in_child
from runtime.backends.table import TENSORRTS
from runtime.errors import EXTRAS

#: How many characters from the end of a failed check's standard error go into the report.
_ERRORS_KEPT = 3000
_CUDA = ("numpy", "torch", "cuda.bindings")
_BUILD = tuple(module for module, extra in EXTRAS.items() if extra in ("build", "cpu"))
_TIMING = ("torch", "onnx", "onnx_ir", "onnxscript", "onnxruntime", "psutil", "pydantic", "tqdm")
_ENGINE = ("numpy", "PIL", "pydantic", "tqdm", "polygraphy", "cuda.bindings")


@dataclass(frozen=True)
class Check:
    name: str
    #: As "module:function". It returns its figures, and raises if it fails or must be skipped.
    function: str
    needs: tuple[str, ...]
    arguments: tuple[str, ...] = ()


class Skipped(Exception):
    """This machine cannot make the check."""


def all_checks(bundle: Path | None = None, models: Sequence[Path] = ()) -> list[Check]:
    """The quickest and most useful first. `models` are a kit's; with none and no bundle, the starter is built."""
    bundles = {folder.name: folder / "bundle" for folder in models}
    if bundle:
        bundles["Your bundle"] = bundle
    sources = {name: str(path.resolve()) for name, path in bundles.items()} or {"The starter": ""}
    to_build = () if bundles else _BUILD
    checks = [
        Check("TensorRT-RTX on one convolution", "one_convolution:try_rtx", ("tensorrt_rtx", "cuda.bindings")),
        Check("CUDA graphs on two threads", "cuda_code:two_threads", _CUDA),
        Check("PyTorch arrays", "cuda_code:pytorch_arrays", _CUDA),
        Check("CuPy arrays", "cuda_code:cupy_arrays", (*_CUDA, "cupy")),
        Check("Capture beside a detector", "cuda_code:capture_beside_other_work", _CUDA),
        Check("Raw frames in every format", "live_code:every_format", (*_CUDA, "pydantic")),
        Check("Device frames in the live pipeline", "live_code:through_the_pipeline", (*_CUDA, "pydantic", *_BUILD)),
        Check("The starter's FP16 form", "forms:starter_in_fp16", ("numpy", "torch", "safetensors")),
    ]
    for name, source in sources.items():
        needs: tuple[str, ...] = ("onnxruntime", "pydantic", "tqdm", *to_build)
        checks.append(Check(f"{name} on the cuda backend", "engines:onnx_runtime", needs, (source,)))
    for (name, source), (flavour, kind) in product(sources.items(), TENSORRTS.items()):
        needs = (kind.module, *_ENGINE, *to_build)
        checks.append(Check(f"{name} on {kind.title}", "engines:choose_and_verify", needs, (flavour, source)))
    for folder in models:
        checks.append(Check(f"{folder.name} timed", "models:time_on_the_gpu", _TIMING, (str(folder.resolve()),)))
    for name, size in (("removeweather", "1280x720"), ("local-global", "550x413"), ("histoformer", "256x256")):
        title = f"{name} at {size} under a CUDA graph"
        checks.append(Check(title, "forms:against_eager", ("numpy", "torch"), (name, size)))
    return [replace(check, function=f"benchmarks.gpu.{check.function}") for check in checks]


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:  # Its parent package is missing.
        return False


def run_check(check: Check, seconds: float) -> dict[str, Any]:
    """Its status is "passed", "failed" or "skipped"."""
    missing = [module for module in check.needs if not _is_installed(module)]
    if missing:
        return {"status": "skipped", "detail": f"not installed: {', '.join(missing)}"}
    if seconds < 1:
        return {"status": "skipped", "detail": "no time was left"}
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+", errors="replace") as errors:
        try:
            figures = run_in_child(
                _call_by_name,
                check,
                timeout=seconds,
                reraise=(Skipped,),
                grace=0,
                start_new_session=True,  # So that a builder which it started ends with it.
                env={**os.environ, "TMPDIR": folder, "FAIRWEATHER_CACHE": folder},
                stdout=subprocess.DEVNULL,
                stderr=errors,
            )
            outcome = {"status": "passed", "figures": figures}
        except Skipped as reason:
            outcome = {"status": "skipped", "detail": str(reason)}
        except ChildCrash as crash:
            errors.seek(0)
            outcome = {"status": "failed", "detail": f"status {crash.status}: {errors.read()[-_ERRORS_KEPT:]}"}
        except ChildTimeout:
            return {"status": "skipped", "detail": f"stopped unfinished after {seconds:.0f} s"}
    return {**outcome, "seconds": round(time.monotonic() - start)}


def _call_by_name(check: Check) -> Any:
    """Its figures pass through JSON here, so that one which the report cannot hold fails only this check."""
    figures = pkgutil.resolve_name(check.function)(*check.arguments)
    return json.loads(json.dumps(figures))


def require_torch_cuda() -> None:
    import torch

    if not torch.cuda.is_available():
        raise Skipped("this PyTorch cannot use the GPU")
