"""From a checkpoint to a verified bundle."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field
from pathlib import Path

import torch

from export.candidates.attempts import careful_beside, first_lowering, first_to_pass, leeway_of
from export.candidates.cases import prepare_all_cases
from export.candidates.exports import Exports
from export.candidates.int8 import pass_in_int8
from export.candidates.judging import NO_BUNDLE, failure
from export.candidates.stages import Cases, Passed
from export.engines.finishing import add_engines
from export.parity.reference import Reference
from export.request.job import Job, prepare
from export.request.request import CAREFUL, Request
from export.screening.own_models import screen_graphs, screen_model
from export.screening.preflight import preflight
from export.video.adding import add_field
from export.video.own_frames import own_clip, own_samples
from export.writing.records import write_records
from export.writing.staging import existing_bundle, staged
from runtime.bundle.choices import COARSE, LOWERINGS, Lowering, Sort
from runtime.bundle.folder import Bundle, exclusive
from runtime.errors import ParityError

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
    old = existing_bundle(request.out)
    job = prepare(request)
    if old and _is_up_to_date(old, job):
        logger.info(f"Nothing has changed: {request.out} keeps its graphs")
        with exclusive(request.out):
            engines = _add_engines(job, request.out)
    else:
        with staged(request.out) as folder:
            _write_proved_graphs(job, folder)
            engines = _add_engines(job, folder)
    return Built(Bundle(request.out), engines, job.stopwatch.seconds)


def _write_proved_graphs(job: Job, folder: Path) -> None:
    request, reference, exports = job.request, job.reference(), Exports(job)

    # Name all that stands in the way, before the long work.
    screen_model(job.source, reference.network, job.sizes, request.stated)
    fastest = exports.lowered(LOWERINGS.get(request.sort, COARSE))
    with job.stopwatch("export"):
        for model in fastest.models.values():
            preflight(model, request.target, job.toolchain.flavour if job.toolchain else None)
        screen_graphs(job.source, fastest.models, job.is_for_gpu)

    # Run the reference on the gate's frames.
    cases = prepare_all_cases(job, reference)

    # Find the fastest graph that passes in FP16 or FP32, and then put what can be in INT8.
    lowering, passed_over = first_lowering(job, fastest, cases)
    in_float, in_int8 = _fastest_to_pass(job, exports, reference, cases, lowering, passed_over)

    # A GPU also gets slower graphs to fall back on.
    best = in_int8 or in_float
    candidates = {str(best.precision): best}
    if job.is_for_gpu:
        candidates[in_float.precision] = in_float
        careful = careful_beside(job, exports, cases, in_float)
        if careful:
            candidates[CAREFUL] = careful

    logger.info(f"Writing {request.out}")
    write_records(folder, job, candidates, cases, passed_over)

    # Add what video needs, and see how well it suits this model.
    with job.stopwatch("video"):
        add_field(folder, own_samples(cases[job.sizes[0]]), own_clip(job, job.sizes[0]))


def _fastest_to_pass(
    job: Job, exports: Exports, reference: Reference, cases: Cases, lowering: Lowering, passed_over: dict[Sort, str]
) -> tuple[Passed, Passed | None]:
    """In float, and in INT8 if that is asked for. It notes in `passed_over` why each faster lowering was left."""
    leeway = leeway_of(job)
    in_float, refused = first_to_pass(job, exports, cases, lowering, leeway)
    if in_float is None:
        raise failure(job, refused[-1], cases)
    for attempt in refused:
        if attempt.lowering.sort != in_float.lowering.sort:
            passed_over[attempt.lowering.sort] = str(attempt.refusal)
    if job.precision != "int8":
        return in_float, None
    try:
        return in_float, pass_in_int8(job, exports, reference, cases, in_float.lowered)
    except ParityError as error:
        if not (in_float.lowering.coarse and leeway.whole_rows):
            raise
        passed_over["coarse"] = str(error.__cause__ or error).removesuffix(f". {NO_BUNDLE}")
    logger.warning(f"INT8 fails on the coarse lowering: {passed_over['coarse']}. Sorting whole rows and columns")
    whole_rows = in_float.lowering.but(coarse=False, shuffles_ties=False)
    return _fastest_to_pass(job, exports, reference, cases, whole_rows, passed_over)


def _is_up_to_date(old: Bundle, job: Job) -> bool:
    manifest = old.manifest
    return bool(manifest.seal) and manifest.request_sha256 == job.sha256() and all(map(old.is_intact, manifest.files))


def _add_engines(job: Job, folder: Path) -> str:
    if job.toolchain is None:
        return ""
    with job.stopwatch("engine"):
        torch.cuda.empty_cache()  # The reference has run, and the builder needs its memory.
        return add_engines(folder, job.toolchain, job.request.candidate)
