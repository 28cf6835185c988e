"""The INT8 graph. It starts from one that passed in FP16, so that its wider budget never hides a lowering's fault."""

from __future__ import annotations

import logging
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from calibration.int8.budget import Int8Budget
from calibration.int8.placement import boundaries
from calibration.int8.search import Search
from calibration.int8.statistics import collect_statistics
from calibration.int8.trials import Probe, Trials
from export.candidates import planning
from export.candidates.exports import Exports
from export.candidates.int8_frames import calibration_frames, trial_scenes
from export.candidates.judging import NO_BUNDLE, diagnose, judge
from export.candidates.stages import Attempt, Cases, Lowered, Passed, Refused
from export.parity import gate
from export.parity.reference import Reference
from export.passes.order import deployed_graph
from export.request.job import Job
from export.screening.trial_runs import runs_at
from runtime.errors import ParityError
from runtime.frames import Size

logger = logging.getLogger("fairweather.export")

#: Plans are tried on crops of this size.
_CROP = Size(256, 192)


def pass_in_int8(job: Job, exports: Exports, reference: Reference, cases: Cases, lowered: Lowered) -> Passed:
    """The INT8 graph that passes the gate: under the user's plan, or under the first plan of a search that does."""
    if job.plan:
        return _with_the_users_plan(job, cases, lowered)
    search = _search(job, exports, reference, cases, lowered)
    verdict = ""
    for plan in search.plans():
        try:
            passed = judge_int8(job, Attempt(lowered, plan), cases)
        except ParityError as error:
            logger.warning(f"That plan fails the gate: {error}. Trying less INT8")
            verdict = f", and the last plan failed the gate: {error}"
        else:
            return replace(passed, findings=search.findings(plan, boundaries(passed.graphs[job.sizes[0]])))
    raise ParityError(
        f"no INT8 plan meets --max-loss {job.max_loss}: the best lost {search.least_loss():.3f} dB on the "
        f"held-out frames{verdict}. Raise it, or build in FP16. {NO_BUNDLE}"
    )


def judge_int8(job: Job, attempt: Attempt, cases: Cases) -> Passed:
    assert job.max_loss is not None
    budget = Int8Budget(job.max_loss)
    cases = {size: gate.with_int8_budget(found, budget, job.has_truth) for size, found in cases.items()}
    passed = judge(job, attempt, cases)
    if job.has_truth:
        for goldens in passed.goldens.values():
            gate.check_fall_in_psnr(goldens, budget)
    return passed


def _with_the_users_plan(job: Job, cases: Cases, lowered: Lowered) -> Passed:
    plan = planning.users_plan(job, lowered.models)
    try:
        return judge_int8(job, Attempt(lowered, plan), cases)
    except ParityError as error:
        finding = diagnose(job, Refused(lowered, plan, error), cases)[1] if isinstance(error, gate.Refusal) else ""
        raise ParityError(f"{job.request.plan} fails the parity gate: {error}{finding}. {NO_BUNDLE}") from error


def _search(job: Job, exports: Exports, reference: Reference, cases: Cases, lowered: Lowered) -> Search:
    """Calibrates at the first size. The gate then judges the plan at every size."""
    assert job.max_loss is not None
    size, models = job.sizes[0], lowered.models
    crop = Size(*np.minimum(size, _CROP).tolist())
    if not runs_at(job.network, crop):  # A user's own model may take only one size.
        crop = size
    cropped = models[crop] if crop in models else exports.at_size(lowered.lowering, crop).model
    # Start from the plain FP16 plan. What was moved to FP32 only for FP16's stricter budget may suit INT8's.
    start = exports.half_plan(lowered, cases)
    with job.stopwatch("precision"):
        statistics = collect_statistics(models[size], calibration_frames(job, size))
        trials = Trials(cropped, deployed_graph, _probes(job, reference, crop), Int8Budget(job.max_loss))
        return Search(models[size], statistics, trials, start)


def _probes(job: Job, reference: Reference, crop: Size) -> list[Probe]:
    usual, fogged = trial_scenes(job, job.sizes[0], crop)
    probes: list[Probe] = []
    for scene in tqdm([*usual, *fogged], desc="Reference on crops", unit="frame"):
        restored, floor = reference.answer(scene.frame, scene.objects, is_built_in=job.frames is None)
        scene = gate.beside_result(scene, restored)
        is_fogged = len(probes) >= len(usual)
        probes.append(Probe(scene.frame, restored, floor, scene.clean, scene.objects, scene.hard, extreme=is_fogged))
    return probes
