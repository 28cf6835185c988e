"""A box, and how boxes overlap."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.floating]


@dataclass(frozen=True, slots=True)
class Box:
    label: str
    #: Left, top, right and bottom, in the frame's pixels.
    edges: tuple[float, ...]
    confidence: float = 1.0
    #: Neither finding it nor missing it counts.
    difficult: bool = False


def edges_of(centres_and_sides: Floats) -> Floats:
    """From rows of centre x, centre y, width and height."""
    centres, sides = centres_and_sides[..., :2], centres_and_sides[..., 2:4]
    return np.concatenate([centres - sides / 2, centres + sides / 2], axis=-1)


def iou(first: ArrayLike, second: ArrayLike) -> Floats:
    """The intersection over union of each row of edges in `first` with each in `second`."""
    rows, columns = np.reshape(first, (-1, 1, 4)), np.reshape(second, (1, -1, 4))
    shared_sides = np.minimum(rows[..., 2:], columns[..., 2:]) - np.maximum(rows[..., :2], columns[..., :2])
    shared = shared_sides.clip(0).prod(-1)
    areas = (rows[..., 2:] - rows[..., :2]).prod(-1) + (columns[..., 2:] - columns[..., :2]).prod(-1)
    return shared / np.maximum(areas - shared, 1e-9)


def overlaps(first: Sequence[Box], second: Sequence[Box]) -> Floats:
    """The IoU of each pair, or 0 where their labels differ."""
    same_label = np.array([[one.label == other.label for other in second] for one in first], bool)
    every_iou = iou([box.edges for box in first], [box.edges for box in second])
    return every_iou * same_label.reshape(every_iou.shape)
