"""Does a detector see more in restored frames? In all, class by class, beyond chance, and in pictures."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from tqdm import tqdm

from benchmarks.report.results import Comparison, Results, thumbnail
from benchmarks.report.table import Table
from detection import Box, Matches, ap50_change, open_labels
from runtime import FrameError
from runtime.frames import Frame, Size
from runtime.media.interface import FrameSource, read_one
from runtime.media.pairs import match_pairs
from runtime.media.sources import open_frames

RAW = "Raw"
_SHOWN = 3


def measure_detection(
    detector: Any,
    restorers: Mapping[str, Callable[[Frame], Frame]],
    folders: tuple[Path, Path, Path | None],
    threshold: float,
    results: Results,
) -> None:
    """`folders` hold the frames, their boxes, and any clear frames. Every row scores the same frames."""
    images, boxes, clear = folders
    source, restorers = open_frames(images), {f"Restored: {name}": restore for name, restore in restorers.items()}
    twins = {pair.degraded: pair for pair in match_pairs(images, clear)[0]} if clear else {}
    labels = open_labels(boxes, detector.names)
    truth, found = {}, defaultdict(list)
    for index in tqdm(range(len(source)), desc="Detecting", unit="frame"):
        path = images / source.name(index)
        with results.leaving_out(path):
            frame = read_one(source, index).frame
            known = labels.read(source.name(index), Size.of(frame))
            unknown = {box.label for box in known} - set(detector.labels)
            if unknown:
                raise FrameError(f"{detector.name} has no label {', '.join(map(repr, sorted(unknown)))}")
            if clear and path not in twins:
                raise FrameError(f"it has no one clear frame in {clear}")
            frames = {RAW: frame, **{name: restore(frame) for name, restore in restorers.items()}}
            if clear:
                frames["Clear"] = twins[path].read()[1]
            seen = {name: detector(picture) for name, picture in frames.items()}
            truth[index] = known
            for name, detections in seen.items():
                found[name].append(detections)
    if not any(truth.values()):
        raise FrameError("\n  ".join([f"no frame of {images} has boxes in {boxes}", *results.faults[:5]]))

    matches = {name: Matches(list(truth.values()), detections, threshold) for name, detections in found.items()}
    note = (
        f"{len(truth)} frames, with {detector.name}; the multi-weather paper used YOLOv5. Errors and omissions are "
        f"false and missed detections at a confidence of {threshold:g} and an IoU of 0.5; the average confidence is "
        "of the correct ones. AP is COCO's, over the labels that the boxes have."
    )
    rows = [{"frames": name, **matches[name].figures()} for name in matches]
    results.add(Table(f"Detection on {images}", note, rows))
    results.add(changes_table(matches))
    rows = [
        {"class": label, "frames": name, **matches[name].figures(label)}
        for label, name in product(matches[RAW].labels, matches)
    ]
    results.add(Table("Each class", "AP is the plain mean over these, so a rare class can move it far.", rows))
    for name, restore in restorers.items():
        results.comparisons += _pictures(name, restore, source, truth, matches[RAW], matches[name])


def changes_table(matches: Mapping[str, Matches]) -> Table:
    rows = []
    for name in list(matches)[1:]:
        change = ap50_change(matches[RAW], matches[name])
        rows.append(
            {"frames": name, "change": change.value, "from": change.low, "to": change.high, "verdict": change.word}
        )
    return Table("The change from the raw frames", "In points of AP50, with paired 95% intervals.", rows)


def _pictures(
    name: str,
    restore: Callable[[Frame], Frame],
    source: FrameSource,
    truth: Mapping[int, Sequence[Box]],
    raw: Matches,
    restored: Matches,
) -> Iterator[Comparison]:
    """The frames that lost the most objects, and those that gained the most."""
    lost, gained = raw.hits.keys() - restored.hits, restored.hits.keys() - raw.hits
    by_colour = {"white": raw.hits.keys() & restored.hits, "red": lost, "lime": gained}
    shown = []
    for objects in (lost, gained):
        counts = Counter(sorted(frame for _, frame, _ in objects))
        shown += [frame for frame, _ in counts.most_common(_SHOWN)]
    for position in dict.fromkeys(shown):
        index = list(truth)[position]
        boxes = {}
        for colour, objects in by_colour.items():
            boxes[colour] = [truth[index][number] for _, frame, number in objects if frame == position]
        item = read_one(source, index)
        caption = f"{name}: {item.name}, {len(boxes['lime'])} gained and {len(boxes['red'])} lost"
        before, after = _with_boxes(item.frame, boxes), _with_boxes(restore(item.frame), boxes)
        yield Comparison(caption, before, after, "Objects gained (green), lost (red) and kept (white)")


def _with_boxes(frame: Frame, boxes: Mapping[str, Iterable[Box]]) -> bytes:
    image = Image.fromarray(frame)
    draw = ImageDraw.Draw(image)
    for colour, group in boxes.items():
        for box in group:
            draw.rectangle(box.edges, outline=colour, width=1 + image.width // 500)
    return thumbnail(np.asarray(image))
