"""A request, checked and with its choices made: all that can be refused before the long work begins."""

from __future__ import annotations

import hashlib
import logging
import uuid
from dataclasses import dataclass, field, replace

from torch import nn

import weather
from calibration.frames import GATE_FRAMES, UserFrames
from calibration.int8.budget import DEFAULT_MAX_LOSS
from calibration.plan import Plan, PlanError, precision_of, read_plan
from export.code_hash import code_sha256
from export.engines.targets import Toolchain, choose_toolchain
from export.parity.gate import gate_scenes
from export.parity.reference import Reference
from export.request.request import CAREFUL, DEFAULT_SIZE, MOST_GATE_FRAMES, Request, check_yuv_options
from export.request.stopwatch import Stopwatch
from export.sources.source import Source, open_source
from export.sources.work_size import AtWorkSize
from runtime.backends.table import TENSORRTS
from runtime.bundle.choices import Precision
from runtime.bundle.formats import Formats
from runtime.errors import FairweatherError
from runtime.frames import Size
from runtime.media.sources import open_frames
from weather import Scene

logger = logging.getLogger("fairweather.export")


@dataclass(frozen=True)
class Job:
    request: Request
    source: Source
    #: The source's, at the work size if there is one.
    network: nn.Module
    sizes: tuple[Size, ...]
    precision: Precision
    toolchain: Toolchain | None
    frames: UserFrames | None
    plan: Plan | None
    stopwatch: Stopwatch = field(default_factory=Stopwatch)

    @property
    def is_for_gpu(self) -> bool:
        return self.request.target != "cpu"

    @property
    def max_loss(self) -> float | None:
        return self.request.max_loss or DEFAULT_MAX_LOSS if self.precision == "int8" else None

    @property
    def has_truth(self) -> bool:
        return self.request.ground_truth is not None

    def sha256(self) -> str:
        """A hash of all that decides the graphs."""
        request = self.request
        parts = (
            (self.source.identity or uuid.uuid4(), request.work_size),
            (self.frames and self.frames.sha256, self.plan, self.sizes, self.precision),
            (self.max_loss, request.target, request.sort, request.formats, request.gate_frames, request.keep_frames),
            code_sha256(),
        )
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def reference(self) -> Reference:
        network, original, work_size = self.network, self.source.original, self.request.work_size
        if original is not None:
            network = AtWorkSize(original, work_size, self.sizes) if work_size else original
        work = work_size and (work_size, self.sizes)
        return Reference(network, self.source.identity and f"{self.source.identity} {work}")

    def own_scenes(self, size: Size) -> list[Scene]:
        """The gate's frames with the user's as the ordinary ones, under names that give nothing away."""
        if self.frames is None:
            return []
        items = enumerate(self.frames.for_gate(size), start=1)
        own = [Scene(f"own {number}", item.frame, item.clean) for number, item in items]
        return gate_scenes([*own, *self._built_in(size)][:GATE_FRAMES], self.request.gate_frames)

    def built_in_scenes(self, size: Size) -> list[Scene]:
        return gate_scenes(self._built_in(size), self.request.gate_frames)

    def _built_in(self, size: Size) -> list[Scene]:
        # Ground truth that the user gave is never averaged with the built-in frames'.
        return [replace(scene, clean=None) if self.frames else scene for scene in weather.ordinary_scenes(*size)]


def prepare(request: Request) -> Job:
    if not 1 <= request.gate_frames <= MOST_GATE_FRAMES:
        raise FairweatherError(
            f"--gate-frames must be from 1 to {MOST_GATE_FRAMES}: there is no build without the gate"
        )
    if not request.frames and (request.ground_truth or request.keep_frames):
        raise FairweatherError(f"--{'ground-truth' if request.ground_truth else 'keep-frames'} needs --frames")
    for size in request.sizes:
        request.formats.input_shape(size.checked())
    toolchain = choose_toolchain(request.target, request.tensorrt)
    plan = read_plan(request.plan) if request.plan else None
    precision = _precision(request, plan)
    if request.candidate and toolchain is None:
        raise FairweatherError("--candidate chooses an engine, and this build makes none; give it where one is added")
    if request.candidate not in (None, precision, CAREFUL, "fp16" if precision == "int8" else None):
        raise FairweatherError(f"a build in {precision} has no candidate {request.candidate}")
    source = open_source(request.checkpoint, request.conventions)
    frames = None
    if request.frames:
        frames = UserFrames(open_frames(request.frames, request.ground_truth, request.topics), request.formats)
        request = replace(request, formats=_formats_for(request, frames))
        check_yuv_options(request.formats, request.stated)
    if frames and precision == "int8" and plan is None:
        frames.require_variety()

    usual = frames.sizes.most_common(1)[0][0] if frames else DEFAULT_SIZE
    sizes = tuple(dict.fromkeys(request.sizes)) or (usual if request.work_size else source.fixed_size or usual,)
    for size in sizes:
        request.formats.input_shape(size.checked())
    network = AtWorkSize(source.network, request.work_size, sizes) if request.work_size else source.network
    job = Job(request, source, network, sizes, precision, toolchain, frames, plan)
    _announce(job)
    return job


def _formats_for(request: Request, frames: UserFrames) -> Formats:
    """A recording's camera decides the input format, unless the user has."""
    asked, cameras = request.formats, sorted(frames.pixel_formats)
    if cameras in ([], [asked.input]):
        return asked
    if "input_format" in request.stated or asked.input != "rgb" or len(cameras) > 1:
        logger.warning(f"{request.frames} has {' and '.join(cameras)} frames; the bundle takes only {asked.input}")
        return asked
    logger.info(f"Input format: {cameras[0]}, as the camera in {request.frames} gives; --input-format chooses another")
    output = "bgr" if cameras == ["bgr"] and "output_format" not in request.stated else asked.output
    return replace(asked, input=cameras[0], output=output)


def _precision(request: Request, plan: Plan | None) -> Precision:
    precision: Precision = request.precision or ("fp32" if request.target == "cpu" else "fp16")
    if plan:
        precision = precision_of(plan)
        if request.precision not in (None, precision):
            raise PlanError(f"{request.plan} is a plan for {precision}, but --precision is {request.precision}")
    if request.max_loss is not None and precision != "int8":
        raise FairweatherError(f"--max-loss is INT8's budget, but the precision is {precision}")
    return precision


def _announce(job: Job) -> None:
    request, tools = job.request, job.toolchain
    origin = "a module" if isinstance(request.checkpoint, nn.Module) else f"{request.checkpoint}"
    origin += f", under {job.source.wrapper!r}" if job.source.wrapper else ""
    builder = f" with {TENSORRTS[tools.flavour].title} {tools.version}" if tools else ""
    logger.info(f"Network: {job.source.name} ({origin})")
    if job.source.is_users_own:
        logger.info(f"  Taken to use {request.conventions}; see --value-range, --channel-order and --size-multiple")
    logger.info(f"Building {', '.join(map(str, job.sizes))} in {job.precision.upper()} for {request.target}{builder}")
    if job.frames is None:
        logger.info("Frames: the built-in ones. Give --frames to check and calibrate on your own cameras")
        return
    logger.info(f"Frames: {job.frames.sizes.total()} of the {len(job.frames.source)} in {request.frames}")
    logger.info("  The gate's own frames, in order: " + ", ".join(job.frames.gate_names))
    for size in job.sizes:
        others = job.frames.sizes.total() - job.frames.sizes[size]
        if others:
            logger.info(f"  {others} of them are resized to {size} for calibration and the gate")
