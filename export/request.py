"""What a user asks of a build, and the defaults for what they leave out."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from runtime.formats import Formats
from runtime.manifest import Flavour, Precision
from runtime.sizes import Size

DEFAULT_SIZE = Size(1280, 720)
DEFAULT_GATE_FRAMES, MOST_GATE_FRAMES = 8, 10


@dataclass(frozen=True)
class Request:
    out: Path
    checkpoint: str | Path = "starter"
    #: By default the commonest among `frames`, else 1280x720.
    sizes: tuple[Size, ...] = ()
    target: str = "rtx3090"
    tensorrt: Flavour | None = None
    #: By default the plan's; else FP32 for the CPU and FP16 for a GPU.
    precision: Precision | None = None
    sort: Literal["auto", "exact", "sampled"] = "auto"
    formats: Formats = field(default_factory=Formats)
    frames: Path | None = None
    ground_truth: Path | None = None
    gate_frames: int = DEFAULT_GATE_FRAMES
    plan: Path | None = None
    max_loss: float | None = None
