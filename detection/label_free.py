"""What can be said of a restorer where the frames have no boxes."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from detection.boxes import Box, overlaps
from detection.matches import Weights
from detection.verdict import Change, paired_change


class Turnover(NamedTuple):
    """What became of one frame's objects."""

    kept: list[Box]
    appeared: list[Box]
    vanished: list[Box]


def turnover(
    before: Sequence[Box], after: Sequence[Box], threshold: float, truth: Sequence[Box] | None = None
) -> Turnover:
    """Of the detections that reach the threshold; or, given the truth, of the true objects that those find."""
    before, after = ([box for box in boxes if box.confidence >= threshold] for boxes in (before, after))

    def among(boxes: Sequence[Box], others: Sequence[Box], is_wanted: bool = True) -> list[Box]:
        rows = zip(boxes, overlaps(boxes, others), strict=True)
        return [box for box, ious in rows if (ious >= 0.5).any() == is_wanted]

    if truth is not None:
        before, after = among(truth, before), among(truth, after)
    return Turnover(among(before, after), among(after, before, False), among(before, after, False))


def turnover_counts(before: Sequence[Sequence[Box]], after: Sequence[Sequence[Box]], threshold: float) -> Weights:
    """A row for each frame: how many objects were kept, appeared and vanished."""
    frames = zip(before, after, strict=True)
    return np.array([[len(boxes) for boxes in turnover(first, second, threshold)] for first, second in frames])


def objects_change(counts: Weights, groups: Sequence[Hashable] | None = None) -> Change:
    """The objects that appear less those that vanish, for each 100 that are seen on either side."""

    def net(weights: Weights) -> float:
        kept, appeared, vanished = weights @ counts
        return 100 * (appeared - vanished) / max(kept + appeared + vanished, 1)

    return paired_change(net, len(counts), groups)
