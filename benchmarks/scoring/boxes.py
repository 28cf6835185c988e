"""Pascal VOC boxes, and detections scored against them by COCO's own evaluator."""

from __future__ import annotations

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from runtime.errors import FrameError
from runtime.frames import Size

#: Where VOC's names differ from COCO's.
_COCO_NAMES = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


@dataclass(frozen=True)
class Box:
    label: str
    #: Left, top, right and bottom.
    edges: tuple[float, ...]
    confidence: float = 1.0
    #: Neither finding it nor missing it counts.
    difficult: bool = False


def read_boxes(path: Path, size: Size) -> list[Box]:
    def box(item: ElementTree.Element) -> Box:
        label = item.findtext("name", "").strip().lower()
        edges = tuple(float(item.findtext(f"bndbox/{edge}", "")) for edge in ("xmin", "ymin", "xmax", "ymax"))
        if not label or not (edges[0] <= edges[2] and edges[1] <= edges[3]):
            raise ValueError(f"the object {label!r} at {edges} has no name or no area")
        return Box(_COCO_NAMES.get(label, label), edges, difficult=item.findtext("difficult", "").strip() == "1")

    try:
        root = ElementTree.parse(path).getroot()
        if root.tag != "annotation":
            raise ValueError(f"its root is <{root.tag}>")
        stated = Size(*(int(float(root.findtext(f"size/{side}") or 0)) for side in Size._fields))
        if all(stated) and stated != size:
            raise ValueError(f"it is for a frame of {stated}, and the frame is {size}")
        return list(map(box, root.findall("object")))
    except (OSError, ValueError, LookupError, ElementTree.ParseError) as error:
        raise FrameError(f"{path} cannot be read as Pascal VOC boxes: {error}") from error


def _as_coco(frames: Sequence[Sequence[Box]], labels: Sequence[str]) -> COCO:
    found = [(index, box) for index, boxes in enumerate(frames) for box in boxes if box.label in labels]
    annotations = []
    for number, (index, box) in enumerate(found, start=1):
        left, top, right, bottom = box.edges
        place = {"bbox": [left, top, right - left, bottom - top], "area": (right - left) * (bottom - top)}
        kind = {"category_id": labels.index(box.label), "score": box.confidence, "iscrowd": box.difficult}
        annotations.append({"id": number, "image_id": index, **place, **kind})
    coco = COCO()
    coco.dataset["annotations"] = annotations
    coco.dataset["images"] = [{"id": index} for index in range(len(frames))]
    coco.dataset["categories"] = [{"id": index} for index in range(len(labels))]
    coco.createIndex()
    return coco


class Matches:
    """Detections against the truth, over the labels that it has. A match has the same label and an IoU of 0.5."""

    def __init__(self, truth: Sequence[Sequence[Box]], found: Sequence[Sequence[Box]], threshold: float) -> None:
        self.labels, self.frames = sorted({box.label for boxes in truth for box in boxes}), len(truth)
        self._at_every_iou = self._evaluated(truth, found, only_half=False)
        self._at_half = self._evaluated(truth, found, only_half=True)
        #: The evaluator's record, for each label and frame.
        self._entries = np.array(self._at_half.evalImgs, object).reshape(len(self.labels), self.frames)
        self._objects, self._false = np.zeros((2, *self._entries.shape), int)
        #: The confidence of each object that was found, by its label's, its frame's and its own number in that frame.
        self.hits: dict[tuple[int, int, int], float] = {}
        first_ids = np.cumsum([1, *map(len, truth)])
        for (label, frame), entry in np.ndenumerate(self._entries):
            if entry:
                scores, objects = np.array(entry["dtScores"]), entry["dtMatches"][0].astype(int)
                counted = (scores >= threshold) & ~entry["dtIgnore"][0].astype(bool)
                self._objects[label, frame] = (entry["gtIgnore"] == 0).sum()
                self._false[label, frame] = (counted & (objects == 0)).sum()
                for hit in np.flatnonzero(counted & (objects > 0)):
                    self.hits[label, frame, int(objects[hit] - first_ids[frame])] = float(scores[hit])
        self._missed = self._objects.copy()
        for label, frame, _ in self.hits:
            self._missed[label, frame] -= 1

    def _evaluated(self, truth: Sequence[Sequence[Box]], found: Sequence[Sequence[Box]], only_half: bool) -> COCOeval:
        with redirect_stdout(io.StringIO()):
            judge = COCOeval(_as_coco(truth, self.labels), _as_coco(found, self.labels), "bbox")
            settings = judge.params
            settings.areaRng, settings.maxDets = settings.areaRng[:1], settings.maxDets[-1:]
            settings.iouThrs = settings.iouThrs[: 1 if only_half else None]
            judge.evaluate()
            judge.accumulate()
        return judge

    def figures(self, label: str | None = None) -> dict[str, Any]:
        chosen = [index for index, name in enumerate(self.labels) if label in (None, name)]
        objects, false, missed = (int(counts[chosen].sum()) for counts in (self._objects, self._false, self._missed))
        hits = [score for (index, *_), score in self.hits.items() if index in chosen]
        precisions = self._at_every_iou.eval["precision"][:, :, chosen]
        return {
            "objects": objects,
            "false": false,
            "missed": missed,
            "errors_and_omissions": false + missed,
            "average_confidence": round(fmean(hits), 3) if hits else None,
            "ap50": round(_average(precisions[0]), 3),
            "ap": round(_average(precisions), 3),
        }

    def resampled(self, frames: NDArray[np.int64]) -> dict[str, float]:
        """The figures of a resample: as many frames as there are, drawn with repeats."""
        self._at_half.evalImgs = self._entries[:, frames].ravel().tolist()
        with redirect_stdout(io.StringIO()):
            self._at_half.accumulate()
        false, missed = (int(counts[:, frames].sum()) for counts in (self._false, self._missed))
        ap50 = _average(self._at_half.eval["precision"])
        return {"false": false, "missed": missed, "errors_and_omissions": false + missed, "ap50": ap50}


def _average(precisions: NDArray[np.float64]) -> float:
    """The evaluator marks a label that has no objects with -1."""
    known = precisions[precisions >= 0]
    return float(known.mean()) if known.size else 0.0
