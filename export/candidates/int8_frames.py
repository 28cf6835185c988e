"""The frames that set INT8's ranges, and the others that its plans are tried on.

A few dozen frames show a network much less than the road does, so both sets are widened with made-up ones.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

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
    """Yields the frames that set the ranges, one at a time.

    They are the user's frames, hard frames made from the first of them, copies in thick fog, and the built-in frames.
    """
    rng = np.random.default_rng(0)
    scenes: Iterable[SourceFrame]
    if job.frames:
        scenes, count = job.frames.for_calibration(size), job.frames.calibration_count
    else:
        scenes = _built_in(size, held_out=False)
        count = len(scenes)
    # Spread the foggy copies evenly over the frames.
    copies = Counter(copy * count // _FOGGED_FOR_RANGES for copy in range(_FOGGED_FOR_RANGES))
    for index, scene in enumerate(scenes):
        yield scene.frame
        if index == 0:
            yield from (hard.frame for hard in _hard_scenes(scene.frame))
        for _ in range(copies[index]):
            yield weather.in_thick_fog(scene.frame, rng)
    if job.frames:
        yield from (scene.frame for scene in weather.calibration_scenes(*size))


def trial_scenes(job: Job, size: Size, crop: Size) -> tuple[list[Scene], list[Scene]]:
    """Two lists of crops of frames that calibration never sees: the plain and hard ones, and those in thick fog."""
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
