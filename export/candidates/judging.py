"""Putting one attempt through the gate at every size, and saying why it failed."""

from __future__ import annotations

import logging

from export.candidates import planning
from export.candidates.stages import Attempt, Cases, Passed, Refused
from export.engines.targets import BOARDS
from export.parity import gate
from export.parity.divergence import first_divergence
from export.passes.classic_rules import tensorrt_faults
from export.passes.order import deployed_graph
from export.passes.take_frames import take_frames
from export.request.job import Job
from runtime.errors import BackendError, ParityError

logger = logging.getLogger("fairweather.export")

NO_BUNDLE = "No bundle was written"


def judge(job: Job, attempt: Attempt, cases: Cases, first: gate.Case | None = None, needs_room: bool = True) -> Passed:
    """Raises a `gate.Refusal` if it fails. The case `first` is tried first."""
    formats, models = job.request.formats, attempt.lowered.models
    logger.info(f"Trying {attempt.lowering}, in {attempt.precision.upper()}")
    with job.stopwatch("export"):
        graphs = {size: take_frames(deployed_graph(model, attempt.plan), formats) for size, model in models.items()}
        faults = []
        for graph in graphs.values():
            faults += tensorrt_faults(graph, for_board=job.request.target in BOARDS)
    if faults and job.is_for_gpu:
        raise BackendError(f"TensorRT would refuse this graph, or run it badly: {'; '.join(faults[:5])}")
    with job.stopwatch("gate"):
        goldens = {size: gate.judge_graph(graph, cases[size], formats, first) for size, graph in graphs.items()}
        if needs_room and job.is_for_gpu:
            for size, graph in graphs.items():
                goldens[size] = gate.prove_room(graph, cases[size], goldens[size], formats)
    return Passed(attempt.lowered, attempt.plan, graphs, goldens)


def diagnose(job: Job, refused: Refused, cases: Cases) -> tuple[str | None, str]:
    """The name of the first block that diverges, and the diagnosis as text to append to the refusal."""
    logger.info("Looking for the first block that diverges")
    models, case = refused.lowered.models, refused.refusal.case
    found = first_divergence(job.network, models[case.size], refused.plan, case.scene.frame)
    overflow = planning.unmended_overflow(job, models, cases) if job.plan else ""
    if found is None:
        return None, f"{overflow}. No one block diverges; the error builds up over many"
    block, error = found
    amount = f"by {error:.1%} of its result" if error < 1e3 else "without bound"
    return block, f"{overflow}. The first block that diverges is {block}, {amount}"


def failure(job: Job, last: Refused, cases: Cases) -> ParityError:
    """The error of a build that has nothing left to try."""
    _, finding = diagnose(job, last, cases)
    message = f"the {last.lowering.sort} graph fails the parity gate: {last.refusal}{finding}. {NO_BUNDLE}"
    if last.lowering.sort != "exact":
        return ParityError(f"{message}; --sort exact may pass")
    return ParityError(f"{message}; --precision fp32 may pass" if last.plan else message)
