"""Opening any kind of detector as one function from a frame to its boxes."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from detection.boxes import Box, iou
from detection.classes import Classes
from detection.functions import Function, import_callable
from detection.networks import Network, open_module, open_onnx
from runtime.errors import FairweatherError, ModelError
from runtime.frames import Frame, Size

_NMS_IOU = 0.5
#: COCO's evaluator takes no more of one class in a frame.
_MOST_BOXES = 100


@dataclass(frozen=True)
class Detector:
    name: str
    find: Callable[[Frame], list[Box]]
    #: Its own classes by number, before any merging. Empty for a function that does not say.
    names: Mapping[int, str] = field(default_factory=dict)
    classes: Classes = field(default_factory=Classes)
    needs_nms: bool = False

    @property
    def labels(self) -> set[str]:
        """The scored classes that it can give, after merging."""
        return {label for label in map(self.classes.label, self.names.values()) if label is not None}

    def __call__(self, frame: Frame) -> list[Box]:
        """For 8-bit RGB. The most confident come first."""
        with _blamed(self.name, "failed"):
            found = self.classes.apply(self.find(frame))
        found.sort(key=lambda box: -box.confidence)
        kept = []
        for label in dict.fromkeys(box.label for box in found):
            boxes = [box for box in found if box.label == label]
            # One van may be both a car and a truck, which merging would count twice.
            has_doubles = self.needs_nms or label in self.classes.merged.values()
            kept += _without_doubles(boxes) if has_doubles else boxes[:_MOST_BOXES]
        return sorted(kept, key=lambda box: -box.confidence)


def _without_doubles(boxes: Sequence[Box]) -> list[Box]:
    """Non-maximum suppression, of boxes in falling order of confidence."""
    edges, waiting = np.array([box.edges for box in boxes]), np.arange(len(boxes))
    kept: list[Box] = []
    while len(waiting) and len(kept) < _MOST_BOXES:
        best, rest = waiting[0], waiting[1:]
        kept.append(boxes[best])
        waiting = rest[iou(edges[best], edges[rest])[0] <= _NMS_IOU]
    return kept


def open_detector(
    given: str | Path | Callable[..., Any],
    classes: Classes | None = None,
    names: Mapping[int, str] | None = None,
    size: Size | None = None,
) -> Detector:
    """An ONNX file, a function or a PyTorch module, one of those two as FILE.py:NAME, or a Transformers name.

    A module takes RGB in [0, 1] as (1, 3, H, W), and gives one of the layouts of an ONNX file.
    `names` and `size` are for a detector that does not state its classes or its input's size.
    """
    name = getattr(given, "__name__", type(given).__name__) if callable(given) else str(given)
    with _blamed(name, "cannot be loaded"):
        finder = _open(name, given, names or {}, size)
    needs_nms = isinstance(finder, Network) and finder.layout.needs_nms
    detector = Detector(name, finder, finder.names, classes or Classes(), needs_nms)
    absent = sorted(detector.classes.only - detector.labels)
    if absent and detector.names:
        raise ModelError(f"{name} has no class {absent[0]!r}. It has: {', '.join(detector.names.values())}")
    return detector


def _open(name: str, given: str | Path | Callable[..., Any], names: Mapping[int, str], size: Size | None) -> Any:
    if not callable(given) and re.fullmatch(r"(.+\.py|[\w.]+):\w+", name):
        given = import_callable(name)
    if isinstance(given, nn.Module):
        return open_module(name, given, names, size)
    if callable(given):
        return Function(name, given, names)
    path = Path(given).expanduser()
    if path.suffix.lower() == ".onnx":
        if not path.is_file():
            raise ModelError(f"{path} does not exist")
        return open_onnx(path, names, size)
    if path.is_file() or path.suffix.lower() in (".pt", ".pth", ".engine", ".py"):
        raise ModelError(f"{path} is no ONNX file. Export the detector to ONNX, or give a function as FILE.py:NAME")
    if names or size:
        raise ModelError(f"{name} is taken for a Transformers model, which needs no --names or --detector-size")
    from detection.hugging_face import TransformersModel

    return TransformersModel(name)


@contextmanager
def _blamed(name: str, what: str) -> Iterator[None]:
    try:
        yield
    except (FairweatherError, MemoryError):
        raise
    except Exception as error:  # It is the user's code or file, which may raise anything.
        raise ModelError(f"the detector {name} {what}: {type(error).__name__}: {error}") from error
