"""The frames to tune on, each with its objects: the user's boxes, or what the detector sees in the clear."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tqdm import tqdm

from detection import Box, Detector, Labels, find_labels, images_of, open_labels
from runtime.errors import FrameError
from runtime.frames import Size
from runtime.media.interface import FrameSource, SourceFrame
from runtime.media.sources import open_frames
from training.data import LARGEST_VALIDATION, Scene, Split, spread
from training.harms import SMALLEST
from training.processes import Process

#: The end of each source is held out: one frame in this many. AP needs more frames than PSNR does.
_HELD_OUT = 6
#: In a clear frame, a detection is an object from the second confidence up. From the first, it may or may not be one.
_DOUBTFUL, _SURE = 0.1, 0.4
#: Where there are both, frames with the user's boxes are repeated until they outnumber the clear ones by this much.
_LABELLED_PER_CLEAR = 2


@dataclass(frozen=True)
class BoxedScene(Scene):
    boxes: tuple[Box, ...] = ()
    #: A clear frame's boxes are the detector's, and it gets synthetic weather. Any other has weather of its own.
    is_clear: bool = False


@dataclass(frozen=True)
class Scenes:
    training: list[BoxedScene]
    held_out: list[BoxedScene]
    #: The classes that are tuned for, after merging.
    labels: list[str]

    def split(self) -> Split:
        labelled = [scene for scene in self.training if not scene.is_clear]
        clear = [scene for scene in self.training if scene.is_clear]
        repeats = max(1, round(_LABELLED_PER_CLEAR * len(clear) / max(1, len(labelled))))
        return Split([*labelled * repeats, *clear], list(self.held_out))


def open_scenes(
    labelled: Sequence[tuple[Path, Path | None]],
    clear: Sequence[Path],
    topics: Sequence[str],
    detector: Detector,
    most_clear: int,
    process: Process,
) -> Scenes:
    """`labelled` holds each source of frames in weather with its boxes, or with None if they lie beside it."""
    sources: list[tuple[FrameSource, Labels | None]] = []
    for path, boxes in labelled:
        source = open_frames(images_of(path), topics=topics)
        boxes = boxes or find_labels(images_of(path))
        if boxes is None:
            raise FrameError(f"found no boxes for {path}. Give them with --boxes, or give clear frames with --clear")
        sources.append((source, open_labels(boxes, detector.names)))
    sources += [(open_frames(images_of(path), topics=topics), None) for path in clear]

    training, held_out = [], []
    for source, labels in sources:
        if len(source) < 2:
            raise FrameError(f"{source.path} needs at least two frames, since some are held out")
        first_held = len(source) - math.ceil(len(source) / _HELD_OUT)
        to_train = spread(range(first_held), first_held if labels else most_clear)
        to_hold = spread(range(first_held, len(source)), LARGEST_VALIDATION)
        training += _with_boxes(source, to_train, labels, detector, process)
        held_out += _with_boxes(source, to_hold, labels, detector, process)
    return Scenes(training, held_out, _labels_to_tune_for(training, held_out, detector))


def _with_boxes(
    source: FrameSource, indices: Sequence[int], labels: Labels | None, detector: Detector, process: Process
) -> list[BoxedScene]:
    def boxes_of(item: SourceFrame) -> list[Box]:
        size = Size.of(item.frame)
        if size.width < SMALLEST.width or size.height < SMALLEST.height:
            raise FrameError(f"{source.path}: {item.name} is {size}, and the measures of harm need {SMALLEST}")
        if labels:
            return detector.classes.apply(labels.read(item.name, size))
        seen = [box for box in detector(item.frame) if box.confidence >= _DOUBTFUL]
        return [replace(box, difficult=box.confidence < _SURE) for box in seen]

    def of_every_frame() -> list[list[Box]]:
        items = tqdm(source.read(indices), f"The objects in {source.path}", len(indices), unit="frame", leave=False)
        return list(map(boxes_of, items))

    found = zip(indices, process.from_leader(of_every_frame), strict=True)
    return [BoxedScene(source, index, boxes=tuple(boxes), is_clear=labels is None) for index, boxes in found]


def deciding(scenes: Sequence[BoxedScene]) -> list[BoxedScene]:
    """Those whose AP counts: the ones with the user's boxes, if there are any."""
    return [scene for scene in scenes if not scene.is_clear] or list(scenes)


def _labels_to_tune_for(
    training: Sequence[BoxedScene], held_out: Sequence[BoxedScene], detector: Detector
) -> list[str]:
    """A class that the boxes never use may just be unlabelled, so finding it must not count as a mistake."""

    def labels_in(scenes: Sequence[BoxedScene]) -> set[str]:
        return {box.label for scene in deciding(scenes) for box in scene.boxes if not box.difficult}

    used = labels_in(training)
    labels = used & detector.labels
    has_boxes = not deciding(training)[0].is_clear
    if not labels and has_boxes:
        raise FrameError(
            f"the boxes hold no object of a class that {detector.name} has. They hold: "
            f"{', '.join(sorted(used)) or 'nothing'}. Match the names with --merge or --names"
        )
    if not labels:
        raise FrameError(
            f"{detector.name} finds nothing in the clear frames at a confidence of {_SURE}, so there is nothing to "
            "tune towards. Check that it takes RGB in [0, 1], and that --classes are in the frames"
        )
    if not labels & labels_in(held_out):
        raise FrameError("the held-out frames, at the end of each source, have no objects to score; give more frames")
    return sorted(labels)
