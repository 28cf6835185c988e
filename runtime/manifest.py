"""The schema of a bundle's manifest.json. docs/bundle.md describes it."""

from __future__ import annotations

from typing import Annotated, Final, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, NonNegativeInt, model_validator

from runtime.formats import Formats
from runtime.parity import MEASURES
from runtime.sizes import LARGEST_SCALE, Size

FORMAT_VERSION: Final = 2
#: A bundle that needs none of these is written as format 1, which more of a fleet can read.
ADDED_IN_FORMAT_2 = {"scale", "work_size"}

Precision = Literal["fp32", "fp16", "int8"]
Lowering = Literal["exact", "sampled"]
Flavour = Literal["classic", "rtx"]


def _known_measures(measures: dict[str, float]) -> dict[str, float]:
    if "psnr" not in measures or not set(measures) <= set(MEASURES):
        raise ValueError(f"the measures must include psnr, and be among {', '.join(MEASURES)}")
    return measures


#: No folder can be named, so no file outside the bundle.
FileName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$")]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Figures = Annotated[dict[str, float], AfterValidator(_known_measures)]


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Golden(Record):
    """One frame of the gate. Its pixels are in the graph's goldens file, under its name."""

    name: str
    objects: list[tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt, NonNegativeInt]]
    floor: Figures
    budget: Figures
    result: Figures
    #: The graph's PSNR against the clean frame less the reference's, where there is a clean frame.
    psnr_change: float | None = None


class Engine(Record):
    file: FileName
    tensorrt: Flavour
    version: str
    compute_capability: str


class Graph(Record):
    width: int
    height: int
    onnx: FileName
    goldens_file: FileName
    goldens: Annotated[list[Golden], Field(min_length=1)]
    engines: list[Engine] = []

    @property
    def size(self) -> Size:
        return Size(self.width, self.height)


class WorkCost(Record):
    """One frame in PyTorch, at the work size against its own size."""

    frame: str
    size: str
    psnr: float
    #: The change in PSNR against the clean frame, where there is one.
    psnr_change: float | None


class WorkSize(Record):
    width: int
    height: int
    costs: list[WorkCost]


class Manifest(Record):
    format: Literal[1, 2]
    network: str
    checkpoint_sha256: Sha256
    #: The key that the weights stood under in the checkpoint, such as "params_ema".
    checkpoint_key: str | None
    #: Of all that decided the graphs, so that an unchanged rebuild can reuse them.
    request_sha256: Sha256
    target: str
    precision: Precision
    sort: Lowering
    #: The quality budget in dB, and the share of multiply-accumulates in INT8. Only with INT8.
    max_loss: float | None = None
    int8_share: float | None = None
    formats: Formats
    #: The result's sides are this many times the frame's.
    scale: Annotated[int, Field(ge=1, le=LARGEST_SCALE)] = 1
    work_size: WorkSize | None = None
    weights: FileName
    graphs: Annotated[list[Graph], Field(min_length=1)]
    files: dict[FileName, Sha256]

    @model_validator(mode="after")
    def _is_consistent(self) -> Manifest:
        for graph in self.graphs:
            self.formats.input_shape(graph.size.checked())
            for name in (self.weights, graph.onnx, graph.goldens_file, *(engine.file for engine in graph.engines)):
                if name not in self.files:
                    raise ValueError(f"{name} has no hash")
        return self
