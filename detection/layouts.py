"""The ways in which exporters lay out a detector's results. N counts boxes and C classes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from detection.boxes import Floats, edges_of
from runtime.frames import Size

#: A network's results for one frame, by name, each with its batch axis.
Outputs = Mapping[str, NDArray[Any]]

KNOWN = (
    "YOLOv5's 1xNx(5+C); YOLOv8 to 11's 1x(4+C)xN; 1xNx6 with NMS inside; Ultralytics' RT-DETR, 1xNx(4+C); "
    "and RT-DETR's or D-FINE's labels, boxes and scores, or logits and pred_boxes"
)
#: Shares of the input stay below this, and pixels do not.
_LARGEST_SHARE = 2


class Candidates(NamedTuple):
    #: In the input's pixels.
    edges: Floats
    scores: Floats
    classes: NDArray[np.integer]
    #: How many classes the network has, where its results show that.
    class_count: int | None = None


@dataclass(frozen=True)
class Layout:
    name: str
    decode: Callable[[Outputs, Size], Candidates]
    needs_nms: bool = False
    #: Whether it was trained on frames stretched to its input, and not letterboxed.
    stretches: bool = False


def _rows(outputs: Outputs) -> Floats:
    return next(iter(outputs.values()))[0]


def _best_class(edges: Floats, scores: Floats) -> Candidates:
    return Candidates(edges, scores.max(1), scores.argmax(1), scores.shape[1])


def _yolov5(outputs: Outputs, size: Size) -> Candidates:
    """Centre, sides, objectness, and a score for each class."""
    rows = _rows(outputs)
    return _best_class(edges_of(rows), rows[:, 4:5] * rows[:, 5:])


def _yolov8(outputs: Outputs, size: Size) -> Candidates:
    """A column for each box: centre, sides, and a score for each class."""
    rows = _rows(outputs).T
    return _best_class(edges_of(rows), rows[:, 4:])


def _after_nms(outputs: Outputs, size: Size) -> Candidates:
    """Edges, score and class. Rows of zeros fill it up."""
    rows = _rows(outputs)
    return Candidates(rows[:, :4], rows[:, 4], rows[:, 5].astype(int))


def _queries(outputs: Outputs, size: Size) -> Candidates:
    """Centre and sides as shares of the input, and a score for each class."""
    rows = _rows(outputs)
    return _best_class(edges_of(rows) * np.tile(size, 2), rows[:, 4:])


def _chosen_queries(outputs: Outputs, size: Size) -> Candidates:
    """Centre and sides as shares of the input, score and class."""
    rows = _rows(outputs)
    return Candidates(edges_of(rows) * np.tile(size, 2), rows[:, 4], rows[:, 5].astype(int))


def _postprocessed(outputs: Outputs, size: Size) -> Candidates:
    """The edges are scaled to `orig_target_sizes`, for which we give the input's own size."""
    return Candidates(outputs["boxes"][0], outputs["scores"][0], outputs["labels"][0].astype(int))


def _logits(outputs: Outputs) -> Floats:
    return outputs["logits" if "logits" in outputs else "pred_logits"][0]


def _query_logits(outputs: Outputs, size: Size) -> Candidates:
    return _best_class(edges_of(outputs["pred_boxes"][0]) * np.tile(size, 2), expit(_logits(outputs)))


def recognise(outputs: Outputs, size: Size) -> Layout | None:
    """From the results for a blank frame. Shapes alone do not tell: 1xNx6 can be four of these."""
    if outputs.keys() == {"labels", "boxes", "scores"}:
        fits = outputs["labels"].shape == outputs["scores"].shape and outputs["scores"].ndim == 2
        fits = fits and outputs["boxes"].shape == (*outputs["scores"].shape, 4)
        return Layout("RT-DETR or D-FINE", _postprocessed, stretches=True) if fits else None
    if outputs.keys() in ({"logits", "pred_boxes"}, {"pred_logits", "pred_boxes"}):
        # The first DETR has these names too, but takes other input. It marks an empty query by a high last logit.
        is_first_detr = np.median(_logits(outputs)[..., -1]) > 0
        return None if is_first_detr else Layout("RT-DETR or D-FINE, raw", _query_logits, stretches=True)

    first, *others = outputs.values()
    # Older YOLOv5 files also give each scale's map, with five axes.
    if first.ndim != 3 or any(other.ndim != 5 for other in others):
        return None
    rows = first[0]
    count, width = rows.shape
    has_classes_last = width == 6 and (rows[:, 5] == rows[:, 5].round()).all() and not _is_grid(count / 3, size)
    if has_classes_last and _are_scores(rows[:, 4]):
        if rows.size and rows[:, 2:4].min() > 0 and rows[:, :4].max() < _LARGEST_SHARE:
            return Layout("Ultralytics' RT-DETR", _chosen_queries, stretches=True)
        return Layout("YOLO with NMS inside", _after_nms)
    if 4 < count < width and _are_scores(rows[4:]) and rows[:4].max() > _LARGEST_SHARE:
        return Layout("YOLOv8 to 11", _yolov8, needs_nms=True)
    if count and width > 4 and _are_scores(rows[:, 4:]):
        if rows[:, :4].max() < _LARGEST_SHARE:
            return Layout("Ultralytics' RT-DETR", _queries, stretches=True)
        # A row for each cell, not three, is a transposed YOLOv8: it has no objectness.
        if width > 5 and not _is_grid(count, size):
            return Layout("YOLOv5", _yolov5, needs_nms=True)
    return None


def _are_scores(values: Floats) -> bool:
    """From 0 to 1, within what an approximate sigmoid may overshoot by."""
    return bool((abs(values - 0.5) <= 0.501).all())


def _is_grid(cells: float, size: Size) -> bool:
    """Whether YOLO's maps have so many cells, with three scales or four."""
    per_scale = [(size.width // stride) * (size.height // stride) for stride in (8, 16, 32, 64)]
    return cells in (sum(per_scale[:3]), sum(per_scale))
