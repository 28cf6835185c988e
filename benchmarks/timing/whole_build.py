"""One whole build with nothing cached, in a process that does nothing else."""

from __future__ import annotations

import os
import resource
import time
from pathlib import Path
from typing import Any

from export.request.request import Request
from runtime.errors import log_to_standard_error


def time_build(checkpoint: str, folder: Path, out: Path | None, **options: Any) -> dict[str, Any]:
    log_to_standard_error()
    os.environ["FAIRWEATHER_CACHE"] = str(folder / "cache")
    start = time.perf_counter()
    from benchmarks.subjects.subject import checkpoint_of
    from export.build import build

    built = build(Request(out or folder / "bundle", checkpoint_of(checkpoint), **options))
    manifest = built.bundle.manifest
    goldens = manifest.graphs[0].goldens
    peaks = [resource.getrusage(who).ru_maxrss / 1e6 for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    return {
        **manifest.model_dump(include={"network", "precision", "sort", "int8_share"}),
        "size": str(manifest.graphs[0].size),
        "gate_frames": len(goldens),
        "smallest_psnr_margin": round(min(g.result["psnr"] - g.budget["psnr"] for g in goldens), 2),
        "seconds": {"all": round(time.perf_counter() - start), **{k: round(v) for k, v in built.seconds.items()}},
        "peak_gb": {"command": round(peaks[0], 1), "engine_builder": round(peaks[1], 1)},
    }
