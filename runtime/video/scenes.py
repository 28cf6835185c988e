"""Telling when one camera's field no longer fits: at a cut, a step in the light, or a gap in the stamps."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from runtime.frames import Frame

#: A frame's mean colour in each of a few patches, as (patches, 3).
Glance = NDArray[np.float32]

#: In seconds: the longest step between two frames of one scene, and the longest that a field is carried.
LONGEST_STEP, OLDEST_FIELD = 0.3, 1.0
#: How much further than from one frame to the next a scene may move from the frame that its field was made for.
LARGEST_DRIFT = 1.5
#: Taken for the step between frames whose stamps do not advance.
_USUAL_STEP = 1 / 30
#: The patches of a glance, down and across; and about how many pixels of each row it reads.
_BANDS, _COLUMNS, _PIXELS_A_ROW = 4, 8, 256
#: The change between two frames that ends a scene: so many levels, and this share of the frame's level.
_CUT_LEVELS, _CUT_SHARE = 3, 0.05


def glance_at(rows: Frame) -> Glance:
    """From a few rows of a frame, in RGB."""
    means: NDArray[np.floating] = rows[:, :: max(1, rows.shape[1] // _PIXELS_A_ROW)].astype(np.float32)
    for patches in (_BANDS, _COLUMNS):
        starts = np.unique(np.arange(patches) * len(means) // patches)
        counts = np.diff(starts, append=len(means)).reshape(-1, 1, 1)
        means = (np.add.reduceat(means, starts) / counts).swapaxes(0, 1)
    return means.reshape(-1, 3).astype(np.float32)


def distance(before: Glance, after: Glance) -> float:
    """How far the light has changed, where 1 is a cut. A wiper or a lorry, which changes few patches, counts half."""
    changes = np.abs(after - before).mean(axis=1)
    return float(max(np.median(changes), changes.mean() / 2) / (_CUT_LEVELS + _CUT_SHARE * before.mean()))


@dataclass(frozen=True)
class Moment:
    """Where a frame stands in its camera's stream."""

    #: Counts the cuts and gaps before it. No field passes from one scene to another.
    scene: int
    #: By a clock that only advances.
    seconds: float
    glance: Glance

    def may_borrow_from(self, other: Moment) -> bool:
        """Whether a field that was fitted at `other` may be carried here."""
        is_recent = self.scene == other.scene and abs(self.seconds - other.seconds) <= OLDEST_FIELD
        return is_recent and distance(other.glance, self.glance) <= LARGEST_DRIFT


class Timeline:
    """One camera's frames, in order. It says which of them the network should see."""

    def __init__(self, every: int) -> None:
        self._every = every
        self._last: Moment | None = None
        self._last_stamp, self._last_shape = 0.0, tuple[int, ...]()
        self._last_seen: Moment | None = None
        self._frames_since_seen = 0
        self._is_cut = False

    def cut(self) -> None:
        """The next frame begins a scene."""
        self._is_cut = True

    def add(self, glance: Glance, shape: tuple[int, ...], stamp: float) -> tuple[Moment, bool]:
        """The next frame's moment, and whether it is the network's turn."""
        step, last = stamp - self._last_stamp, self._last
        if last is None:
            moment = Moment(0, 0.0, glance)
        else:
            follows = not self._is_cut and shape == self._last_shape and abs(step) <= LONGEST_STEP
            follows = follows and distance(last.glance, glance) <= 1
            seconds = last.seconds + (step if follows and step > 0 else _USUAL_STEP)
            moment = Moment(last.scene + (not follows), seconds, glance)
        self._last, self._last_stamp, self._last_shape, self._is_cut = moment, stamp, shape, False

        self._frames_since_seen += 1
        if self._last_seen and self._frames_since_seen < self._every and moment.may_borrow_from(self._last_seen):
            return moment, False
        self._last_seen, self._frames_since_seen = moment, 0
        return moment, True
