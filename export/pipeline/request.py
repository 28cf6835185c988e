"""What a user asks of a build, and the defaults for what they leave out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from export.engines.targets import TARGETS
from export.sources.conventions import Conventions
from runtime.bundle.choices import Flavour, Precision, Sort
from runtime.bundle.formats import Formats, InputFormat, OutputFormat, YuvMatrix, YuvRange
from runtime.errors import FairweatherError
from runtime.frames import Size, parse_size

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
    "channel_order": ("rgb", "bgr"),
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


def make_request(model: str | Path | nn.Module, out: str | Path, **options: Any) -> Request:
    """From the command's options by their names, such as size=["720p"], input_format="nv12" or value_range=(-1, 1)."""

    def taken(*names: str) -> dict[str, Any]:
        return {name.removesuffix("_format"): options.pop(name) for name in names if name in options}

    def as_size(size: str | Sequence[int]) -> Size:
        return parse_size(size) if isinstance(size, str) else Size(*size).checked()

    for name, choices in CHOICES.items():
        if name in options and options[name] not in choices:
            raise FairweatherError(f"{name} must be one of {', '.join(choices)}, not {options[name]!r}")
    if options.get("input_format") == "bgr":
        options.setdefault("output_format", "bgr")
    chosen = taken("input_format", "output_format", "yuv_matrix", "yuv_range")
    if not (formats := Formats(**chosen)).is_yuv and {"yuv_matrix", "yuv_range"} & set(chosen):
        raise FairweatherError("--yuv-matrix and --yuv-range need a YUV --input-format")
    own = taken(*(option.name for option in fields(Conventions)))
    conventions = Conventions(**{**own, "value_range": tuple(own.get("value_range", (0, 1)))})
    sizes = options.pop("size", [])
    sizes = tuple(map(as_size, [sizes] if isinstance(sizes, str) or any(isinstance(x, int) for x in sizes) else sizes))
    options |= {name: Path(value) for name, value in taken("frames", "ground_truth", "plan").items() if value}
    options |= {name: as_size(value) for name, value in taken("work_size").items() if value is not None}
    return Request(Path(out), model, sizes, formats=formats, conventions=conventions, **options)
