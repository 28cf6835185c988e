"""The frames that a build is judged on, with the reference's results; and which of them the bundle keeps."""

from __future__ import annotations

import itertools
import logging
from dataclasses import replace

import numpy as np

from export.parity import gate
from export.parity.gate import Case
from export.parity.reference import Reference
from export.request.job import Job
from runtime.errors import ModelError, ParityError
from runtime.frames import Size

logger = logging.getLogger("fairweather.export")


def prepare_all_cases(job: Job, reference: Reference) -> dict[Size, list[Case]]:
    with job.stopwatch("reference"):
        return {size: _cases_at(job, reference, size) for size in job.sizes}


def _cases_at(job: Job, reference: Reference, size: Size) -> list[Case]:
    """The user's frames gate the build, and built-in ones are stored, unless the user asks to keep their own."""
    own, built_in = job.own_scenes(size), job.built_in_scenes(size)
    is_own = [not any(np.array_equal(scene.frame, other.frame) for other in built_in) for scene in own]
    if job.request.keep_frames:
        planned = [(scene, mine, True) for scene, mine in zip(own, is_own, strict=True)]
    else:
        private = [replace(x, name=f"own {x.name}") if x.hard else x for x in itertools.compress(own, is_own)]
        planned = [*((scene, True, False) for scene in private), *((scene, False, True) for scene in built_in)]
    public = [scene.name for scene, mine, _ in planned if not mine]
    found = gate.prepare_cases([scene for scene, _, _ in planned], reference, job.request.formats, public)
    cases = [replace(case, is_own=mine, is_stored=kept) for case, (_, mine, kept) in zip(found, planned, strict=True)]

    if job.has_truth and cases[0].scene.clean is None:
        raise ModelError("--ground-truth is for models whose result has the size of their input")
    if job.source.is_users_own and gate.is_implausible(cases[0]):
        logger.warning("The model's own result is flat or mostly clipped. Is --value-range right?")
    if gate.is_blind(stored := [case for case in cases if case.is_stored]):
        way_out = "Fine-tune it with the steady recipe"
        if not gate.is_blind(cases):
            way_out = "Your own frames do prove it: store them with --keep-frames"
        raise ParityError(
            f"no graph of this model can be proved at {size}. When only the order of near-equal values in its sorts "
            f"changes, its result moves to {stored[0].floor['psnr']:.1f} dB from itself, so a wrong engine would pass "
            f"too. Untrained weights are like that. {way_out}. No bundle was written"
        )
    return cases
