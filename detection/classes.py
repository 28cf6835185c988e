"""Class names: how they are spelled, which are merged, and which are scored."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from detection.boxes import Box
from runtime.errors import FrameError
from runtime.media.interface import explained

_COCO = """person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light, fire hydrant, stop sign,
parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe, backpack, umbrella, handbag,
tie, suitcase, frisbee, skis, snowboard, sports ball, kite, baseball bat, baseball glove, skateboard, surfboard,
tennis racket, bottle, wine glass, cup, fork, knife, spoon, bowl, banana, apple, sandwich, orange, broccoli, carrot,
hot dog, pizza, donut, cake, chair, couch, potted plant, bed, dining table, toilet, tv, laptop, mouse, remote, keyboard,
cell phone, microwave, oven, toaster, sink, refrigerator, book, clock, vase, scissors, teddy bear, hair drier,
toothbrush"""
#: In the order that YOLO and RT-DETR number them.
COCO_NAMES = tuple(name.strip() for name in _COCO.split(","))
_VOC_TO_COCO = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}


def plain_name(name: object) -> str:
    """One spelling for each class, so that "Traffic_Light" matches "traffic light"."""
    words = re.sub(r"[\s_-]+", " ", str(name)).strip().lower()
    return _VOC_TO_COCO.get(words, words)


def numbered_names(names: Mapping[Any, Any] | Iterable[Any]) -> dict[int, str]:
    """From a list or a mapping, as Ultralytics keeps either."""
    pairs = names.items() if isinstance(names, Mapping) else enumerate(names)
    return {int(number): plain_name(name) for number, name in pairs}


def read_text(path: Path) -> str:
    content = path.read_bytes()
    return content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")


def read_names(path: Path) -> dict[int, str]:
    """From a data set's YAML file, or a text file with one name a line."""
    with explained(path, " as class names"):
        text = read_text(path)
        if path.suffix.lower() in (".yaml", ".yml"):
            settings = YAML(typ="base").load(text)  # It leaves a class called "true" or "null" as text.
            names = settings.get("names") if isinstance(settings, dict) else None
        else:
            names = text.strip().splitlines()
        if not names or isinstance(names, str):
            raise ValueError("it lists no names")
        return numbered_names(names)


@dataclass(frozen=True)
class Classes:
    """It is applied to the true boxes and to the detector's alike."""

    #: The name that each merged class takes.
    merged: Mapping[str, str] = field(default_factory=dict)
    #: Those that are scored, by their names after merging. If it is empty, all are.
    only: frozenset[str] = frozenset()

    @classmethod
    def parse(cls, merges: Sequence[str] = (), only: Sequence[str] = ()) -> Classes:
        """From texts such as "vehicle=car,bus,truck", and "vehicle,person"."""
        merged: dict[str, str] = {}
        for text in merges:
            left, _, right = text.partition("=")
            name, members = plain_name(left), _listed(right)
            if not name or not members:
                raise FrameError(f"--merge {text} is not of the form vehicle=car,bus,truck")
            for member in members:
                if merged.setdefault(member, name) != name:
                    raise FrameError(f"--merge puts {member!r} into both {merged[member]!r} and {name!r}")
        return cls(merged, frozenset(name for text in only for name in _listed(text)))

    def label(self, name: str) -> str | None:
        """What a class is scored as, or None if it is not scored."""
        label = self.merged.get(plain_name(name), plain_name(name))
        return label if not self.only or label in self.only else None

    def apply(self, boxes: Iterable[Box]) -> list[Box]:
        labelled = ((box, self.label(box.label)) for box in boxes)
        return [replace(box, label=label) for box, label in labelled if label is not None]


def _listed(text: str) -> list[str]:
    return [name for name in map(plain_name, text.split(",")) if name]
