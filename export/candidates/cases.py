"""The frames that a build is judged on, with the reference's results; and which of them the bundle keeps."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from export.parity import gate
from export.parity.gate import Case
from export.parity.reference import Reference
from export.request.job import Job
from runtime.errors import ModelError, ParityError
from runtime.frames import Size
from weather import Scene

logger = logging.getLogger("fairweather.export")


class _Planned(NamedTuple):
    scene: Scene
    #: As in `Case`.
    is_own: bool
    is_stored: bool


def prepare_all_cases(job: Job, reference: Reference) -> dict[Size, list[Case]]:
    with job.stopwatch("reference"):
        return {size: _cases_at(job, reference, size) for size in job.sizes}


def _planned_scenes(job: Job, size: Size) -> list[_Planned]:
    """The gate runs on the user's frames. The bundle stores built-in ones, unless the user asks to keep their own."""
    built_in = job.built_in_scenes(size)
    planned = []
    for scene in job.own_scenes(size):
        # Some hard frames, such as plain white, hold nothing of the user's.
        is_own = not any(np.array_equal(scene.frame, other.frame) for other in built_in)
        if job.request.keep_frames:
            planned.append(_Planned(scene, is_own, is_stored=True))
        elif is_own:
            named = replace(scene, name=f"own {scene.name}") if scene.hard else scene
            planned.append(_Planned(named, is_own=True, is_stored=False))
    if not job.request.keep_frames:
        planned += [_Planned(scene, is_own=False, is_stored=True) for scene in built_in]
    return planned


def _cases_at(job: Job, reference: Reference, size: Size) -> list[Case]:
    planned = _planned_scenes(job, size)
    scenes = [entry.scene for entry in planned]
    public = [entry.scene.name for entry in planned if not entry.is_own]
    cases = []
    for case, entry in zip(gate.prepare_cases(scenes, reference, job.request.formats, public), planned, strict=True):
        cases.append(replace(case, is_own=entry.is_own, is_stored=entry.is_stored))

    if job.has_truth and cases[0].scene.clean is None:
        raise ModelError("--ground-truth is for models whose result has the size of their input")
    if job.source.is_users_own and gate.is_implausible(cases[0]):
        logger.warning("The model's own result is flat or mostly clipped. Is --value-range right?")
    stored = [case for case in cases if case.is_stored]
    if gate.is_blind(stored):
        way_out = "Fine-tune it with the steady recipe"
        if not gate.is_blind(cases):
            way_out = "Your own frames do prove it: store them with --keep-frames"
        raise ParityError(
            f"no graph of this model can be proved at {size}. When only the order of near-equal values in its sorts "
            f"changes, its result moves to {stored[0].floor['psnr']:.1f} dB from itself, so a wrong engine would pass "
            f"too. Untrained weights are like that. {way_out}. No bundle was written"
        )
    return cases
