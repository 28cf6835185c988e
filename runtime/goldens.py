"""Holding a backend to a bundle's goldens, and remembering that it passed."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from runtime import parity
from runtime.backend import Backend, Lane
from runtime.bundle import Bundle
from runtime.errors import ParityError
from runtime.files import cache_folder, write_to_cache
from runtime.images import Frame
from runtime.manifest import Golden, Graph

logger = logging.getLogger("fairweather.runtime")


@dataclass(frozen=True)
class Check:
    golden: Golden
    result: parity.Measures
    breaches: list[str]


def save_goldens(path: Path, frames_and_references: Sequence[tuple[Frame, Frame]]) -> None:
    frames, references = zip(*frames_and_references, strict=True)
    np.savez_compressed(path, frames=np.stack(frames), references=np.stack(references))


def load_goldens(bundle: Bundle, graph: Graph) -> tuple[Frame, Frame]:
    """The frames, in the bundle's input format, and PyTorch's results, in RGB; each in the manifest's order."""
    with np.load(bundle.file(graph.goldens_file)) as saved:
        return saved["frames"], saved["references"]


def check_goldens(bundle: Bundle, graph: Graph, lane: Lane) -> Iterator[Check]:
    for golden, frame, reference in zip(graph.goldens, *load_goldens(bundle, graph), strict=True):
        restored, finite = lane.run(frame, None)
        result = parity.measure(bundle.manifest.formats.output_to_rgb(restored), reference, golden.objects)
        breaches = [] if finite else [f"frame '{golden.name}': the output is not finite"]
        yield Check(golden, result, breaches + parity.breaches(golden.name, result, golden.budget))


def prove(bundle: Bundle, graph: Graph, backend: Backend, lane: Lane) -> None:
    """Every golden the first time on a GPU; otherwise the first alone, which also warms the lane up."""
    proof = f"{backend.identity(graph)} {bundle.manifest.files[graph.goldens_file]} {graph.goldens}"
    record = cache_folder("passed") / hashlib.sha256(proof.encode()).hexdigest()
    # On the CPU, the build's gate has run every golden through this graph.
    is_new = backend.gpu is not None and not record.is_file()
    for check in check_goldens(bundle, graph, lane):
        if check.breaches:
            raise ParityError(
                f"{backend.name} does not match PyTorch at {graph.size}, so it serves no frames: "
                f"{'; '.join(check.breaches)}. `python -m runtime.verify` shows every figure"
            )
        if not is_new:
            return
    logger.info(f"{backend.name} passed all {len(graph.goldens)} goldens at {graph.size}")
    write_to_cache(record, backend.identity(graph).encode())
