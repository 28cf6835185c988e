"""From a checkpoint to a verified bundle."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field
from pathlib import Path

import torch

from export.engines.finishing import add_engines
from export.pipeline.candidates import Finder
from export.pipeline.job import prepare
from export.pipeline.records import write_records
from export.pipeline.request import Request
from export.pipeline.stages import Stopwatch
from export.pipeline.staging import existing_bundle, staged
from runtime.bundle.folder import Bundle, exclusive

logger = logging.getLogger("fairweather.export")


@dataclass(frozen=True)
class Built:
    bundle: Bundle
    #: What there is to tell of its engines: on a GPU, the table of the candidates.
    engines: str = ""
    #: Spent in each stage.
    seconds: dict[str, float] = field(default_factory=dict)


def build(request: Request) -> Built:
    """Writes the bundle whole, or raises and leaves `request.out` as it was."""
    job, timed = prepare(request), Stopwatch()

    def with_engines(folder: Path) -> str:
        if job.toolchain is None:
            return ""
        with timed("engine"):
            torch.cuda.empty_cache()  # The reference has run, and the builder needs its memory.
            return add_engines(folder, job.toolchain, request.candidate)

    old = existing_bundle(request.out)
    is_same = old and old.manifest.seal and old.manifest.request_sha256 == job.sha256()
    if old and is_same and all(map(old.is_intact, old.manifest.files)):
        logger.info(f"Nothing has changed: {request.out} keeps its graphs")
        with exclusive(request.out):
            engines = with_engines(request.out)
    else:
        with staged(request.out) as folder:
            candidates = (finder := Finder(job, timed)).find()
            logger.info(f"Writing {request.out}")
            write_records(folder, job, candidates, finder.cases, finder.passed_over)
            del finder, candidates
            engines = with_engines(folder)
    return Built(Bundle(request.out), engines, timed.seconds)
