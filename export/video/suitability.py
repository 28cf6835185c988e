"""How well a field suits a model: how much of its change a field explains, and whether its results jump."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from tqdm import tqdm

from runtime.backends.interface import Runner, Step
from runtime.bundle.field_steps import Layout, StepName
from runtime.bundle.formats import Formats
from runtime.bundle.manifest import Video
from runtime.frames import Frame, enlarge
from runtime.video.field import fit_field
from runtime.video.options import LITTLE, TOO_LITTLE

#: A mean squared error of this many levels is hardly seen, so it is not held against a field.
_UNSEEN = 1.0
#: A jump in mean level that smoothing is advised for. Users are promised that by default we add no more than three.
_VISIBLE_JUMP = 1.5
#: Of each frame of a made-up clip. It also pans by a hundredth of its width a frame.
_EXPOSURES = (1.0, 1.02, 0.98, 1.0)


@dataclass(frozen=True)
class Sample:
    name: str
    #: In the bundle's input format; and the network's result, in RGB.
    frame: Frame
    reference: Frame


@dataclass(frozen=True)
class Clip:
    description: str
    #: In the bundle's input format.
    frames: Sequence[Frame]


def explained_shares(
    samples: Sequence[Sample], layout: Layout, steps: Mapping[StepName, Step]
) -> tuple[float, dict[str, float]]:
    """One less the squared error of the carried frame over that of the raw one: for all together, and for each."""
    formats, changes, errors = layout.formats, [], []
    for sample in samples:
        moments, carried = layout.tensor("moments").empty(), layout.tensor("result").empty()
        steps["measure"].run({"frame": sample.frame, "restored": formats.rgb_to_output(sample.reference)}, moments)
        steps["carry"].run({"frame": sample.frame, "field": fit_field(moments)}, carried)
        changes.append(_squared_change(sample, layout))
        errors.append(max(0, _mean_square(formats.output_to_rgb(carried), sample.reference) - _UNSEEN))
    shares = {
        sample.name: _share(*pair) for sample, pair in zip(samples, zip(errors, changes, strict=True), strict=True)
    }
    return _share(sum(errors), sum(changes)), shares


def panned_clip(samples: Sequence[Sample], layout: Layout) -> Clip:
    """From the frame that the model changes most."""
    sample = max(samples, key=lambda sample: _squared_change(sample, layout))
    picture, width = layout.formats.input_to_rgb(sample.frame), layout.size.width
    step = max(1, width // 100)
    wider = np.pad(picture, ((0, 0), (0, step * len(_EXPOSURES)), (0, 0)), "symmetric")
    frames = []
    for number, exposure in enumerate(_EXPOSURES):
        levels = np.rint(wider[:, number * step :][:, :width] * exposure)
        frames.append(layout.formats.rgb_to_input(levels.clip(0, 255).astype(np.uint8)))
    return Clip(f"a pan of {len(frames)} frames over '{sample.name}'", frames)


def largest_jump(clip: Clip, formats: Formats, network: Runner) -> float:
    """Of the mean level that the network adds, from one frame to the next."""
    added = []
    for frame in tqdm(clip.frames, "Is it steady on video", unit="frame", leave=False):
        restored, _ = network.run(frame, None)
        added.append(formats.output_to_rgb(restored).mean() - formats.input_to_rgb(frame).mean())
    return round(float(max(abs(after - before) for before, after in pairwise(added))), 2)


def describe_video(video: Video) -> str:
    by_frame = ", ".join(f"{name} {share:.0%}" for name, share in video.explained_by_frame.items())
    if video.explained < TOO_LITTLE:
        carrying = "--every is refused"
    elif min(video.explained_by_frame.values()) < LITTLE:
        carrying = "--every suits only the weather where that is high"
    else:
        carrying = "--every suits it"
    if video.smooth:
        smoothing = f"Video is smoothed over {video.smooth:g} s, unless you give --smooth 0"
    elif video.jump > _VISIBLE_JUMP:
        smoothing = "--smooth 1 would help on video"
    else:
        smoothing = "Smoothing would gain little there, and is off"
    return (
        f"A field explains {video.explained:.0%} of its change ({by_frame}): {carrying}\n"
        f"On {video.clip}, it adds jumps in mean level of up to {video.jump:.1f}. {smoothing}"
    )


def _squared_change(sample: Sample, layout: Layout) -> float:
    return _mean_square(enlarge(layout.formats.input_to_rgb(sample.frame), layout.scale), sample.reference)


def _mean_square(first: Frame, second: Frame) -> float:
    return float(np.square(first.astype(np.float32) - second).mean())


def _share(error: float, change: float) -> float:
    return round(max(0, 1 - error / max(change, _UNSEEN)), 3)
