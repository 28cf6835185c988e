"""One whole build with nothing cached, in a process that does nothing else."""

from __future__ import annotations

import os
import resource
import time
from pathlib import Path
from typing import Any

from export.request.request import Request
from runtime.errors import log_to_standard_error


def time_build(checkpoint: str, folder: Path, options: dict[str, Any]) -> dict[str, Any]:
    """`options` are fields of `Request`. The time includes importing PyTorch, as a user's build does."""
    log_to_standard_error()
    os.environ["FAIRWEATHER_CACHE"] = str(folder / "cache")
    start = time.perf_counter()
    from benchmarks.subjects.subject import checkpoint_of
    from export.build import build

    out = options.pop("out") or folder / "bundle"
    built = build(Request(out, checkpoint_of(checkpoint), **options))
    manifest = built.bundle.manifest
    goldens = manifest.graphs[0].goldens
    stage_seconds = {stage: round(seconds) for stage, seconds in built.seconds.items()}
    return {
        **manifest.model_dump(include={"network", "precision", "sort", "int8_share"}),
        "size": str(manifest.graphs[0].size),
        "gate_frames": len(goldens),
        "smallest_psnr_margin": round(min(golden.result["psnr"] - golden.budget["psnr"] for golden in goldens), 2),
        "seconds": {"all": round(time.perf_counter() - start), **stage_seconds},
        "peak_gb": {"command": _peak_gb(resource.RUSAGE_SELF), "engine_builder": _peak_gb(resource.RUSAGE_CHILDREN)},
    }


def _peak_gb(who: int) -> float:
    return round(resource.getrusage(who).ru_maxrss / 1e6, 1)
