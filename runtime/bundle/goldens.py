"""A bundle's goldens: frames, each with PyTorch's result, that a backend must reproduce."""

from __future__ import annotations

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from runtime.bundle.folder import Bundle
from runtime.bundle.manifest import Graph
from runtime.frames import Frame

#: The frames, in the bundle's input format, and PyTorch's results, in RGB; each in the manifest's order.
Goldens = tuple[Frame, Frame]


def save_goldens(path: Path, frames_and_references: Sequence[tuple[Frame, Frame]]) -> None:
    frames, references = zip(*frames_and_references, strict=True)
    np.savez_compressed(path, frames=np.stack(frames), references=np.stack(references))


def load_goldens(bundle: Bundle, graph: Graph) -> Goldens:
    with np.load(io.BytesIO(bundle.read(graph.goldens_file))) as saved:
        return saved["frames"], saved["references"]
