"""How a video is to be restored, checked against what its bundle allows."""

from __future__ import annotations

import logging
import math
from dataclasses import dataclass
from numbers import Real

from runtime.bundle.field_steps import StepName
from runtime.bundle.folder import Bundle
from runtime.bundle.manifest import Video
from runtime.camera import Camera
from runtime.errors import BundleError

logger = logging.getLogger("fairweather.runtime")

#: Shares of a model's change that its field explains. Below the first, frames are not carried by choice.
TOO_LITTLE, LITTLE = 0.5, 0.8


def whole_number(name: str, value: object) -> int:
    """At least 1. A float will do if it is whole, as a frame rate times a deadline may be."""
    if not isinstance(value, Real) or not 1 <= value < math.inf or not math.isclose(value, round(float(value))):  # type: ignore[operator]
        raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}")
    return round(float(value))


@dataclass(frozen=True)
class VideoOptions:
    #: In seconds; 0 for none.
    smooth: float
    every: int

    @property
    def keeps_field(self) -> bool:
        return bool(self.smooth) or self.every > 1


def video_options(camera: Camera, smooth: float | None, every: int, has_mask: bool) -> VideoOptions:
    """None takes the bundle's own `smooth`. The steps that they need are loaded and proved."""
    every = whole_number("every", every)
    if smooth is not None and not 0 <= smooth < math.inf:
        raise ValueError(f"smooth must be 0 or more seconds, not {smooth!r}")
    video, runner = camera.bundle.manifest.video, camera.field_runner
    if video is None or runner is None:
        if smooth or every > 1 or has_mask or (smooth is None and video and video.smooth):
            raise BundleError(f"smoothing, carrying and masks need a field. {how_to_get_a_field(camera.bundle)}")
        return VideoOptions(0, 1)
    if every > 1:
        _check_carrying(video)
    options = VideoOptions(video.smooth if smooth is None else smooth, every)
    needs: dict[StepName, object] = {
        "measure": options.keeps_field,
        "adjust": options.smooth,
        "carry": every > 1,
        "hide": has_mask,
        "reveal": has_mask,
    }
    runner.prove(*(step for step, is_needed in needs.items() if is_needed))
    return options


def how_to_get_a_field(bundle: Bundle) -> str:
    if bundle.manifest.video is None:
        return f"{bundle.path} is older than that; to add it, run: {bundle.upgrade_command()}"
    return (
        f"{bundle.path} lacks the field's engines for this GPU; to add them, run: {bundle.finishing_command('local')}"
    )


def _check_carrying(video: Video) -> None:
    why = "Streaks, flakes and drops are detail, which stays in carried frames"
    if video.explained < TOO_LITTLE:
        raise BundleError(
            f"a field explains only {video.explained:.0%} of what this model changes, so it must see every frame. {why}"
        )
    poor = [f"{share:.0%} on '{name}'" for name, share in video.explained_by_frame.items() if share < LITTLE]
    if poor:
        logger.warning(
            f"A field explains {video.explained:.0%} of what this model changes, but {', '.join(poor)}. {why}"
        )
