"""Detections matched to the truth by COCO's own evaluator, and the figures of any resample of the frames."""

from __future__ import annotations

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detection.boxes import Box, Floats

#: How many times each frame is counted.
Weights = NDArray[np.integer]

_RECALLS = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class _Ranking:
    """One class's detections at an IoU of 0.5, in falling order of confidence."""

    frames: NDArray[np.integer]
    is_correct: NDArray[np.bool_]
    #: How many true objects each frame has.
    objects: NDArray[np.integer]

    def average_precision(self, weights: Weights) -> float:
        """COCO's: the mean, over 101 recalls, of the best precision at that recall or a higher one."""
        counts = weights[self.frames]
        correct = np.cumsum(counts * self.is_correct)
        precisions = np.append(correct / np.maximum(np.cumsum(counts), 1), 0)
        best_from_here = np.maximum.accumulate(precisions[::-1])[::-1]
        return float(best_from_here[np.searchsorted(correct / (weights @ self.objects), _RECALLS)].mean())


class Matches:
    """Over the labels that the truth has. A match has the same label and an IoU of 0.5. AP is from 0 to 1.

    `threshold` is the confidence at which false and missed detections are counted. AP does not depend on it.
    """

    def __init__(self, truth: Sequence[Sequence[Box]], found: Sequence[Sequence[Box]], threshold: float = 0.5) -> None:
        self.labels, self.frames = sorted({box.label for boxes in truth for box in boxes}), len(truth)
        with redirect_stdout(io.StringIO()):
            judge = COCOeval(_as_coco(truth, self.labels), _as_coco(found, self.labels), "bbox")
            judge.params.areaRng, judge.params.maxDets = judge.params.areaRng[:1], judge.params.maxDets[-1:]
            judge.evaluate()
            judge.accumulate()
        self._precisions = judge.eval["precision"]
        entries = np.array(judge.evalImgs, object).reshape(len(self.labels), self.frames)

        #: For each label and frame.
        self.objects, self.false = np.zeros((2, *entries.shape), int)
        #: The confidence of each object that was found, by its label's, its frame's and its own number in that frame.
        self.hits: dict[tuple[int, int, int], float] = {}
        self._rankings = []
        first_ids = np.cumsum([1, *map(len, truth)])
        for label, of_label in enumerate(entries):
            detections = []
            for frame in np.flatnonzero(of_label).tolist():
                entry = of_label[frame]
                self.objects[label, frame] = (entry["gtIgnore"] == 0).sum()
                for score, match, ignored in zip(
                    entry["dtScores"], entry["dtMatches"][0], entry["dtIgnore"][0], strict=True
                ):
                    if ignored:
                        continue
                    detections.append((score, frame, match > 0))
                    if score >= threshold and match:
                        self.hits[label, frame, int(match - first_ids[frame])] = score
                    elif score >= threshold:
                        self.false[label, frame] += 1
            scores, frames, is_correct = np.reshape(detections, (-1, 3)).T
            order = np.argsort(-scores, kind="stable")
            self._rankings.append(_Ranking(frames[order].astype(int), is_correct[order] > 0, self.objects[label]))
        self.missed = self.objects.copy()
        for label, frame, _ in self.hits:
            self.missed[label, frame] -= 1

    def ap50(self, weights: Weights | None = None) -> float:
        """The mean over the classes that have any objects."""
        weights = np.ones(self.frames, int) if weights is None else weights
        each = [ranking.average_precision(weights) for ranking in self._rankings if weights @ ranking.objects]
        return fmean(each) if each else 0.0

    def figures(self, label: str | None = None) -> dict[str, Any]:
        chosen = [index for index, name in enumerate(self.labels) if label in (None, name)]
        objects, false, missed = (int(counts[chosen].sum()) for counts in (self.objects, self.false, self.missed))
        hits = [score for (index, *_), score in self.hits.items() if index in chosen]
        precisions = self._precisions[:, :, chosen]
        return {
            "objects": objects,
            "false": false,
            "missed": missed,
            "errors_and_omissions": false + missed,
            "average_confidence": round(fmean(hits), 3) if hits else None,
            "ap50": round(_average(precisions[0]), 3),
            "ap": round(_average(precisions), 3),
        }


def _average(precisions: Floats) -> float:
    """The evaluator marks a label that has no objects with -1."""
    known = precisions[precisions >= 0]
    return float(known.mean()) if known.size else 0.0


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
