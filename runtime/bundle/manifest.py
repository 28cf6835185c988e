"""The schema of a bundle's manifest.json. docs/bundle.md describes it."""

from __future__ import annotations

from typing import Annotated, Final, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, NonNegativeInt, model_validator

from runtime.bundle.formats import Formats
from runtime.bundle.parity import MEASURES
from runtime.frames import LARGEST_SCALE, Size

FORMAT_VERSION: Final = 3

Precision = Literal["fp32", "fp16", "int8"]
Sort = Literal["exact", "sampled"]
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


class Lowering(Record):
    """How histogram attention's whole-map sorts are replaced. docs/lowerings.md describes each choice."""

    #: Which samples stand in for a large map. With none, every map is sorted whole.
    samples: Literal["lean", "thorough"] | None = None
    #: Moves the samples to other pixels, so that a sound setting can be told from a lucky one.
    sample_offset: NonNegativeInt = 0
    #: Whether the pixels are shuffled before each whole-map sort, so that ties do not keep their order.
    shuffles_ties: bool = False

    @property
    def sort(self) -> Sort:
        return "sampled" if self.samples else "exact"

    def but(self, **changes: object) -> Lowering:
        return Lowering.model_validate({**self.model_dump(), **changes})


EXACT, LEAN, THOROUGH = Lowering(), Lowering(samples="lean"), Lowering(samples="thorough")


class Golden(Record):
    """A frame that a backend is checked on. Its pixels, and PyTorch's result, are in the graph's goldens file."""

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
    format: Literal[1, 2, 3]
    network: str
    checkpoint_sha256: Sha256
    #: The key that the weights stood under in the checkpoint, such as "params_ema".
    checkpoint_key: str | None
    #: Of all that decided the graphs, so that an unchanged rebuild can reuse them.
    request_sha256: Sha256
    target: str
    precision: Precision
    sort: Sort
    #: Formats 1 and 2 lack it. They keep all but `sort` in their graphs' metadata.
    lowering: Lowering | None = None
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
