"""Trying graphs in FP16 or FP32, from the fastest to the most careful, until one passes the gate."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from calibration.plan import PlanError
from export.candidates import planning
from export.candidates.exports import Exports
from export.candidates.judging import diagnose, judge
from export.candidates.ladder import Leeway, Rung, describe_step, more_careful, next_rung
from export.candidates.stages import Attempt, Cases, Lowered, Passed, Refused
from export.forms.table import has_histogram_attention
from export.parity.gate import Refusal
from export.request.job import Job
from runtime.bundle.choices import EXACT, Lowering, Sort

logger = logging.getLogger("fairweather.export")


def leeway_of(job: Job) -> Leeway:
    return Leeway(
        shuffling_ties=has_histogram_attention(job.network),
        whole_rows=job.request.sort != "coarse",
        more_samples=True,
        exact_sorts=job.request.sort not in ("coarse", "sampled"),
        more_fp32=job.precision != "fp32" and job.plan is None,
    )


def first_lowering(job: Job, fastest: Lowered, cases: Cases) -> tuple[Lowering, dict[Sort, str]]:
    """The lowering to try first, and the reason for passing over the fastest one, if there is one to record."""
    lowering, asked = fastest.lowering, job.request.sort
    if asked not in ("auto", lowering.sort):
        logger.info(f"No map of histogram attention is large enough for that, so the lowering is {lowering.sort}")
    every_case = chain.from_iterable(cases.values())
    blind = [case.scene.name for case in every_case if case.is_blind and not case.scene.hard]
    if blind:
        reason = f"the reference is so far from itself on frame '{blind[0]}' that the gate cannot see much there"
        logger.warning(f"Taking the {'exact' if asked == 'auto' else lowering.sort} lowering: {reason}")
        if asked == "auto" and lowering.sort != "exact":
            return EXACT, {lowering.sort: reason}
    if asked == "auto" and lowering.coarse and job.plan:
        try:
            planning.users_plan(job, fastest.models)
        except PlanError as error:
            logger.info(f"The plan was not made for the coarse lowering: {error}")
            return lowering.but(coarse=False), {}
    return lowering, {}


def first_to_pass(
    job: Job, exports: Exports, cases: Cases, lowering: Lowering, leeway: Leeway, is_fallback: bool = False
) -> tuple[Passed | None, list[Refused]]:
    """The graph that passed, if any did, and those that were refused before it. A fallback is in FP32."""
    refused: list[Refused] = []
    in_fp32 = is_fallback or job.precision == "fp32"
    for attempt in attempts(job, exports, cases, Rung(lowering), leeway, in_fp32, refused):
        likeliest_to_fail = refused[-1].refusal.case if refused else None
        try:
            return judge(job, attempt, cases, likeliest_to_fail, needs_room=not is_fallback), refused
        except Refusal as refusal:
            refused.append(Refused(attempt.lowered, attempt.plan, refusal))
    return None, refused


def attempts(
    job: Job, exports: Exports, cases: Cases, rung: Rung, leeway: Leeway, in_fp32: bool, refused: Sequence[Refused]
) -> Iterator[Attempt]:
    """Yields ever more careful attempts.

    The next one depends on why the last was refused. So the caller adds each refusal to `refused` before it goes on.
    """
    suspect = None
    while True:
        lowered = exports.lowered(rung.lowering)
        rung = replace(rung, lowering=lowered.lowering)
        plan = None
        if not in_fp32:
            model = lowered.models[job.sizes[0]]
            plan = planning.with_more_fp32(exports.half_plan(lowered, cases), model, rung.more_fp32, suspect)

        # A step may have changed nothing, and the same graph is not judged twice.
        same = [earlier for earlier in refused if (earlier.lowering, earlier.plan) == (lowered.lowering, plan)]
        if not same:
            yield Attempt(lowered, plan)
        last = (same or refused)[-1]

        following = next_rung(rung, last.refusal, leeway)
        if following is None:
            return
        step = describe_step(rung, following)
        logger.warning(step if same else f"The gate fails: {last.refusal}. {step}")
        if following.more_fp32 == "suspect" and rung.more_fp32 != "suspect":
            suspect, _ = diagnose(job, last, cases)
            logger.warning(f"Keeping {suspect} in FP32" if suspect else "No one block diverges")
        rung = following


def careful_beside(job: Job, exports: Exports, cases: Cases, passed: Passed) -> Passed | None:
    """The fallback for a GPU on which `passed` fails. It is all in FP32, and has more samples or exact sorts."""
    leeway = replace(leeway_of(job), more_fp32=False)
    lowering = exports.lowered(more_careful(passed.lowering, leeway)).lowering
    if passed.plan is None and lowering == passed.lowering:
        return None
    logger.info(f"The careful fallback: FP32, {lowering}")
    careful, refused = first_to_pass(job, exports, cases, lowering, leeway, is_fallback=True)
    if careful is None:
        logger.warning(f"The careful fallback fails the gate, so the bundle has none: {refused[-1].refusal}")
    return careful
