"""The frames that set INT8's ranges, and the others that its plans are tried on.

A few dozen frames show a network much less than the road does, so both sets are widened with made-up ones.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

import weather
from export.request.job import Job
from runtime.frames import Frame, Size
from runtime.media.interface import SourceFrame
from weather import Scene
from weather.hard import hard_scenes

#: How many frames in thick fog are made for each set.
_FOGGED_FOR_RANGES, _FOGGED_FOR_TRIALS = 64, 12


def calibration_frames(job: Job, size: Size) -> Iterator[Frame]:
    """The user's and the built-in ones; hard frames made from the first; and them in thick fog. One at a time."""
    rng = np.random.default_rng(0)
    count = job.frames.calibration_count if job.frames else len(_built_in(size, held_out=False))
    sources = [i * count // _FOGGED_FOR_RANGES for i in range(_FOGGED_FOR_RANGES)]
    for index, scene in enumerate(job.frames.for_calibration(size) if job.frames else _built_in(size, held_out=False)):
        yield scene.frame
        yield from (hard.frame for hard in (_hard_scenes(scene.frame) if index == 0 else ()))
        yield from (weather.in_thick_fog(scene.frame, rng) for _ in range(sources.count(index)))
    if job.frames:
        yield from (scene.frame for scene in weather.calibration_scenes(*size))


def trial_scenes(job: Job, size: Size, crop: Size) -> tuple[list[Scene], list[Scene]]:
    """Crops of frames that calibration never sees: as they are and made hard; and in thick fog."""
    rng = np.random.default_rng(1)
    held_out = list(job.frames.for_search(size) if job.frames else _built_in(size, held_out=True))

    def cropped(name: str, frame: Frame, clean: Frame | None) -> Scene:
        left, top = rng.integers(np.subtract(size, crop) + 1)
        window = np.s_[top : top + crop.height, left : left + crop.width]
        return Scene(name, frame[window].copy(), clean[window].copy() if job.has_truth and clean is not None else None)

    plain = [cropped(scene.name, scene.frame, scene.clean) for scene in held_out]
    frames = (weather.in_thick_fog(held_out[i % len(held_out)].frame, rng) for i in range(_FOGGED_FOR_TRIALS))
    return [*plain, *_hard_scenes(plain[0].frame)], [cropped("thick fog", frame, None) for frame in frames]


def _built_in(size: Size, held_out: bool) -> list[SourceFrame]:
    """For a build with no frames of the user's. Every third is held out."""
    scenes = enumerate(weather.calibration_scenes(*size))
    return [SourceFrame(scene.name, scene.frame) for index, scene in scenes if (index % 3 == 1) == held_out]


def _hard_scenes(frame: Frame) -> list[Scene]:
    """Hard frames of the gate's kinds, on other pixels. Without them, INT8's ranges would clip lamps and sky."""
    return hard_scenes(frame, white=253, flat=(28, 30, 36))[:5]
