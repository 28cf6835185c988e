"""What a user asks of a build, and the defaults for what they leave out."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from export.engines.targets import TARGETS
from export.sources.conventions import Conventions
from runtime.bundle.choices import Flavour, Precision, Sort
from runtime.bundle.formats import Formats, InputFormat, OutputFormat, YuvMatrix, YuvRange
from runtime.errors import FairweatherError
from runtime.frames import Size

if TYPE_CHECKING:
    from torch import nn

DEFAULT_SIZE = Size(1280, 720)
DEFAULT_GATE_FRAMES, MOST_GATE_FRAMES = 8, 10

#: The name of the fallback in FP32. The other candidates are named after their precisions.
CAREFUL = "careful"
SortChoice = Literal["auto", Sort]
CHOICES: dict[str, tuple[str, ...]] = {
    "target": TARGETS,
    "tensorrt": get_args(Flavour),
    "precision": get_args(Precision),
    "candidate": (*get_args(Precision), CAREFUL),
    "sort": get_args(SortChoice),
    "input_format": get_args(InputFormat),
    "output_format": get_args(OutputFormat),
    "yuv_matrix": get_args(YuvMatrix),
    "yuv_range": get_args(YuvRange),
}


@dataclass(frozen=True)
class Request:
    out: Path
    #: A checkpoint, an ONNX file, or a module.
    checkpoint: str | Path | nn.Module = "starter"
    #: By default the commonest among `frames`, else 1280x720.
    sizes: tuple[Size, ...] = ()
    target: str = "rtx3090"
    tensorrt: Flavour | None = None
    #: By default the plan's; else FP32 for the CPU and FP16 for a GPU.
    precision: Precision | None = None
    sort: SortChoice = "auto"
    formats: Formats = field(default_factory=Formats)
    frames: Path | None = None
    topics: tuple[str, ...] = ()
    #: Whether the bundle's goldens are those frames, and not built-in ones.
    keep_frames: bool = False
    ground_truth: Path | None = None
    gate_frames: int = DEFAULT_GATE_FRAMES
    plan: Path | None = None
    max_loss: float | None = None
    conventions: Conventions = field(default_factory=Conventions)
    work_size: Size | None = None
    #: The graph to make the engine from. By default a GPU chooses.
    candidate: str | None = None
    #: The options that the user gave, by name.
    stated: frozenset[str] = frozenset()


def check_yuv_options(formats: Formats, stated: frozenset[str]) -> None:
    if not formats.is_yuv and {"yuv_matrix", "yuv_range"} & stated:
        raise FairweatherError("--yuv-matrix and --yuv-range need a YUV --input-format")
