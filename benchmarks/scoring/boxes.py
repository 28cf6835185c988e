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
        if (root := ElementTree.parse(path).getroot()).tag != "annotation":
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
    ids = {"images": len(frames), "categories": len(labels)}
    coco.dataset = {"annotations": annotations, **{key: [{"id": i} for i in range(n)] for key, n in ids.items()}}
    coco.createIndex()
    return coco


def score_boxes(truth: Sequence[Sequence[Box]], found: Sequence[Sequence[Box]], threshold: float) -> dict[str, Any]:
    """Over the labels that the truth has. A match has the same label and an IoU of at least 0.5."""
    labels = sorted({box.label for boxes in truth for box in boxes})
    with redirect_stdout(io.StringIO()):
        judge = COCOeval(_as_coco(truth, labels), _as_coco(found, labels), "bbox")
        judge.evaluate()
        judge.accumulate()
        judge.summarize()
    hits: list[float] = []
    false = objects = 0
    for entry in (x for x in judge.evalImgs if x and x["aRng"] == judge.params.areaRng[0]):
        scores, matched = np.array(entry["dtScores"]), entry["dtMatches"][0] > 0
        counted = (scores >= threshold) & ~entry["dtIgnore"][0].astype(bool)
        hits += scores[counted & matched].tolist()
        false += int((counted & ~matched).sum())
        objects += int((entry["gtIgnore"] == 0).sum())
    return {
        "objects": objects,
        "false": false,
        "missed": objects - len(hits),
        "errors_and_omissions": false + objects - len(hits),
        "average_confidence": round(fmean(hits), 3) if hits else None,
        "ap50": round(float(judge.stats[1]), 3),
        "ap": round(float(judge.stats[0]), 3),
    }
