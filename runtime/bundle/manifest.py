"""The schema of a bundle's manifest.json. docs/bundle.md describes it."""

from __future__ import annotations

from typing import Annotated, Final, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, NonNegativeInt, model_validator

from runtime.bundle.choices import Flavour, Lowering, Precision, Sort
from runtime.bundle.field_steps import STEPS, StepName, step_file, step_goldens_file
from runtime.bundle.formats import Formats
from runtime.bundle.parity import MEASURES, Measures, device_budget
from runtime.frames import LARGEST_SCALE, Size

FORMAT_VERSION: Final = 7
FIRST_SEALED = 5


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
    """One frame's figures. Its pixels, and PyTorch's result, are in the graph's goldens file unless it is private."""

    name: str
    objects: list[tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt, NonNegativeInt]]
    floor: Figures
    budget: Figures
    result: Figures
    #: The graph's PSNR against the clean frame less the reference's, where there is a clean frame.
    psnr_change: float | None = None
    #: Whether it was made to break approximations, and is no ordinary picture.
    hard: bool
    #: Whether PyTorch is so far from itself on it that it proves nothing.
    blind: bool
    #: The result on the proof's emulated device, if it was run there.
    emulated: Figures | None = None

    @property
    def device_budget(self) -> Measures:
        return device_budget(self.budget)


class Proof(Record):
    """What the build showed of a graph."""

    #: How many frames it met its budget on; how many of those were the user's, or made from theirs; and were blind.
    frames: NonNegativeInt
    own_frames: NonNegativeInt | None
    blind_frames: NonNegativeInt
    #: The device on which it was shown to have room, on how many frames.
    emulated_device: str | None = None
    emulated_frames: NonNegativeInt = 0

    def __str__(self) -> str:
        text = f"within its budget of the reference on {self.frames} frame{'s' * (self.frames != 1)}, on a CPU"
        if self.own_frames:
            text += f"; {self.own_frames} of them yours, or made from yours"
        if self.blind_frames:
            text += f"; {self.blind_frames} of them too chaotic to prove anything"
        if self.emulated_device:
            text += f"; with room on the {self.emulated_frames} tightest for an emulated GPU ({self.emulated_device})"
        return text


class Engine(Record):
    file: FileName
    tensorrt: Flavour
    version: str
    compute_capability: str
    #: The name of the graph that it was built from.
    candidate: str
    aux_streams: bool = True
    #: Of the GPU that chose it: its multiprocessors, and the time of a frame there. None if no GPU has run it.
    multiprocessors: int | None = None
    latency_ms: float | None = None
    #: Whether the user named the candidate.
    pinned: bool = False
    #: The field's small engines, for the same GPU. None before format 7.
    step_files: dict[StepName, FileName] = {}

    @property
    def files(self) -> list[str]:
        return [self.file, *self.step_files.values()]


class Graph(Record):
    width: int
    height: int
    onnx: FileName
    goldens_file: FileName
    goldens: Annotated[list[Golden], Field(min_length=1)]
    #: The user's frames, which gated the graph and are not stored.
    private_frames: list[Golden] = []
    proof: Proof
    #: Those of every candidate are listed with the fastest graph.
    engines: list[Engine] = []

    @property
    def size(self) -> Size:
        return Size(self.width, self.height)

    @property
    def is_blind(self) -> bool:
        """Whether its goldens could not tell a wrong engine from a right one."""
        return all(golden.blind for golden in self.goldens if not golden.hard)


class Candidate(Record):
    """One of the graphs that passed the gate, at every size. A GPU chooses among them."""

    name: str
    precision: Precision
    lowering: Lowering | None
    graphs: list[Graph]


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


class Video(Record):
    """How well a field suits the model. A bundle that has this has the field's graphs at every size."""

    #: The default of the option, in seconds.
    smooth: Annotated[float, Field(ge=0)]
    #: The share of the model's change that a field explains: on all the gate's ordinary frames, and on each.
    explained: float
    explained_by_frame: dict[str, float]
    #: The largest jump in mean level that the model added between two frames of a short clip, and what the clip was.
    jump: float
    clip: str


class Manifest(Record):
    format: Literal[1, 2, 3, 4, 5, 6, 7]
    network: str
    checkpoint_sha256: Sha256
    #: The key that the weights stood under in the checkpoint, such as "params_ema".
    checkpoint_key: str | None
    #: Those under which the weights may be used. None if they are not known, and before format 6.
    terms: str | None = None
    #: Of all that decided the graphs, so that an unchanged rebuild can reuse them.
    request_sha256: Sha256
    target: str
    precision: Precision
    sort: Sort
    #: Formats 1 and 2 lack it. They keep all but `sort` in their graphs' metadata.
    lowering: Lowering | None = None
    #: Why the build did not take each faster kind of lowering.
    passed_over: dict[Sort, str] = {}
    #: The quality budget in dB, and the share of multiply-accumulates in INT8. Only with INT8.
    max_loss: float | None = None
    int8_share: float | None = None
    formats: Formats
    #: The result's sides are this many times the frame's.
    scale: Annotated[int, Field(ge=1, le=LARGEST_SCALE)] = 1
    work_size: WorkSize | None = None
    weights: FileName
    graphs: Annotated[list[Graph], Field(min_length=1)]
    #: More careful graphs than `graphs`, for a device on which that fails or is slower.
    fallbacks: list[Candidate] = []
    #: Why TensorRT would refuse the graphs of a bundle that was built for the CPU. None if that is not known.
    tensorrt_faults: list[str] | None = None
    #: Formats before 7 lack it, until `export.upgrade` adds it.
    video: Video | None = None
    files: dict[FileName, Sha256]
    #: The hash of all the rest. Formats before 5 lack it.
    seal: Sha256 | None = None

    @property
    def candidates(self) -> dict[str, Candidate]:
        """By name, the fastest first. That one is named after its precision."""
        fastest = Candidate(name=self.precision, precision=self.precision, lowering=self.lowering, graphs=self.graphs)
        return {candidate.name: candidate for candidate in (fastest, *self.fallbacks)}

    @property
    def field_files(self) -> list[str]:
        sizes = [graph.size for graph in self.graphs] if self.video else []
        return [*map(step_goldens_file, sizes), *(step_file(size, step) for size in sizes for step in STEPS)]

    @model_validator(mode="after")
    def _is_consistent(self) -> Manifest:
        sizes = [graph.size for graph in self.graphs]
        needed = [self.weights, *self.field_files]
        for candidate in self.candidates.values():
            if [graph.size for graph in candidate.graphs] != sizes:
                raise ValueError("every fallback must have the bundle's sizes")
            for graph in candidate.graphs:
                self.formats.input_shape(graph.size.checked())
                needed += [graph.onnx, graph.goldens_file]
                for engine in graph.engines:
                    if engine.candidate not in self.candidates:
                        raise ValueError(f"an engine is of the candidate {engine.candidate!r}, which the bundle lacks")
                    needed += engine.files
        for name in needed:
            if name not in self.files:
                raise ValueError(f"{name} has no hash")
        return self
