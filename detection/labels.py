"""The true boxes of a set of frames, from Pascal VOC, COCO or YOLO files."""

from __future__ import annotations

import json
import logging
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, Protocol
from xml.etree import ElementTree

import numpy as np

from detection.boxes import Box, edges_of
from detection.classes import plain_name, read_names, read_text
from runtime.errors import FrameError
from runtime.frames import Size
from runtime.media.folders import list_files
from runtime.media.images import has_image_suffix
from runtime.media.interface import explained

logger = logging.getLogger("fairweather.detection")

_NAME_FILES = ("classes.txt", "obj.names", "data.yaml", "dataset.yaml")
#: YOLO's coordinates are shares of the frame. Rounding takes some a little outside it.
_SLACK = 0.01


class Unlabelled(FrameError):
    """A frame that nobody has drawn boxes on, which is not the same as one with no objects."""


class Labels(Protocol):
    path: Path

    def read(self, name: str, size: Size) -> list[Box]:
        """The boxes of the frame that has this name in its source. A `FrameError` says why there are none to give."""


def images_of(path: Path) -> Path:
    """A set's frames: its images/ folder if it has one."""
    return path / "images" if (path / "images").is_dir() else path


def find_labels(images: Path) -> Path | None:
    """Where the boxes of a folder of frames lie by custom, if any do."""
    if not images.is_dir():
        return None
    images = images.absolute()
    places = [images.parent / "boxes"]
    if images.name.lower() in ("images", "jpegimages"):
        places += [images.parent / name for name in ("labels", "Annotations", "annotations", "annotations.json")]
    if images.parent.name == "images":
        places.append(images.parent.parent / "labels" / images.name)
    places += sorted(images.glob("*.coco.json"))
    for place in places:
        if place.exists():
            return place
    files = list_files(images)
    frames = {file.with_suffix("") for file in files if has_image_suffix(file)}
    has_boxes = any(file.suffix.lower() in (".xml", ".txt") and file.with_suffix("") in frames for file in files)
    return images if has_boxes else None


def open_labels(path: Path, detector_names: Mapping[int, str] | None = None) -> Labels:
    """A COCO file, or a folder of VOC or YOLO files. YOLO's numbers are the detector's, unless the set names them."""
    if not path.exists():
        raise FrameError(f"{path} does not exist")
    if not path.is_dir():
        return _CocoFile(path)
    by_suffix = defaultdict(list)
    for file in list_files(path):
        if file.name.lower() not in _NAME_FILES:
            by_suffix[file.suffix.lower()].append(file)
    if by_suffix[".xml"]:
        return _VocFolder(path, by_suffix[".xml"])
    if len(by_suffix[".json"]) == 1 and len(by_suffix[".txt"]) <= 1:
        return _CocoFile(by_suffix[".json"][0])
    if by_suffix[".txt"]:
        return _YoloFolder(path, by_suffix[".txt"], detector_names or {})
    raise FrameError(f"{path} holds no boxes: give a folder of VOC .xml or YOLO .txt files, or one COCO .json file")


def _key(name: str) -> str:
    """What a frame and its boxes share: the path with no suffix. Frame 7 of drive.mp4 keeps its name, drive.mp4#7."""
    path = PurePosixPath(name.replace("\\", "/").lower())
    return str(path if _is_of_video(name) else path.with_suffix(""))


def _is_of_video(name: str) -> bool:
    return "#" in PurePosixPath(name).suffix


def _checked_box(name: str, edges: Sequence[float], size: Size, difficult: bool = False) -> Box:
    left, top, right, bottom = edges
    if not plain_name(name) or not all(map(math.isfinite, edges)) or left > right or top > bottom:
        raise ValueError(f"the object {name!r} at {tuple(edges)} has no name or no area")
    if left > size.width or top > size.height or right < 0 or bottom < 0:
        raise ValueError(f"the object {name!r} at {tuple(edges)} is outside the frame of {size}")
    return Box(plain_name(name), tuple(edges), difficult=difficult)


def _check_size(width: Any, height: Any, size: Size) -> None:
    stated = Size(int(float(width or 0)), int(float(height or 0)))
    if all(stated) and stated != size:
        raise ValueError(f"it is for a frame of {stated}, and the frame is {size}")


class _VocFolder:
    def __init__(self, path: Path, files: Sequence[Path]) -> None:
        self.path = path
        self._files = {_key(str(file.relative_to(path))): file for file in files}

    def read(self, name: str, size: Size) -> list[Box]:
        file = self._files.get(_key(name))
        if file is None:
            raise Unlabelled(f"{self.path} has no {_key(name)}.xml")
        with explained(file, " as Pascal VOC boxes"):
            root = ElementTree.parse(file).getroot()
            if root.tag != "annotation":
                raise ValueError(f"its root is <{root.tag}>")
            _check_size(root.findtext("size/width"), root.findtext("size/height"), size)
            boxes = []
            for item in root.findall("object"):
                edges = [float(item.findtext(f"bndbox/{edge}", "")) for edge in ("xmin", "ymin", "xmax", "ymax")]
                difficult = item.findtext("difficult", "").strip() == "1"
                boxes.append(_checked_box(item.findtext("name", ""), edges, size, difficult))
            return boxes


class _YoloFolder:
    def __init__(self, path: Path, files: Sequence[Path], detector_names: Mapping[int, str]) -> None:
        self.path = path
        self._files = {_key(str(file.relative_to(path))): file for file in files}
        folders = [path, *path.absolute().parents[:2]]
        lists = [folder / name for folder in folders for name in _NAME_FILES if (folder / name).is_file()]
        self._names = read_names(lists[0]) if lists else detector_names
        self._names_from = str(lists[0]) if lists else "the detector (put a classes.txt beside the boxes)"
        logger.info(f"{path}: the class names are those of {self._names_from}")

    def read(self, name: str, size: Size) -> list[Box]:
        file = self._files.get(_key(name))
        if file is None and _is_of_video(name):
            raise Unlabelled(f"{self.path} has no {_key(name)}.txt")
        if file is None:  # In this form, an image with no objects needs no file.
            return []
        with explained(file, " as YOLO boxes"):
            lines = enumerate(read_text(file).splitlines(), start=1)
            return [self._box(number, line, size) for number, line in lines if line.strip()]

    def _box(self, number: int, line: str, size: Size) -> Box:
        label, *rest = map(float, line.split())
        shares = np.array(rest)
        is_outline = len(shares) >= 6 and len(shares) % 2 == 0
        if not (len(shares) == 4 or is_outline) or not (abs(shares - 0.5) <= 0.5 + _SLACK).all():
            raise ValueError(f"line {number} is not a class, then a centre and sides from 0 to 1: {line[:80]!r}")
        if label not in self._names:
            raise ValueError(f"line {number} has class {label:g}, which has no name in {self._names_from}")
        points = shares.reshape(-1, 2)
        edges = np.concatenate([points.min(0), points.max(0)]) if is_outline else edges_of(shares)
        return _checked_box(self._names[int(label)], (edges * [*size, *size]).tolist(), size)


class _CocoFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        with explained(path, " as COCO boxes"):
            content = json.loads(path.read_bytes())
            if not isinstance(content, dict) or not {"images", "annotations", "categories"} <= content.keys():
                raise ValueError("it needs 'images', 'annotations' and 'categories'")
            self._names = {category["id"]: category["name"] for category in content["categories"]}
            self._objects = defaultdict(list)
            for item in content["annotations"]:
                self._objects[item["image_id"]].append({key: item[key] for key in item.keys() - {"segmentation"}})
            self._images = defaultdict(list)
            for image in content["images"]:
                self._images[PurePosixPath(_key(image["file_name"])).name].append(image)

    def read(self, name: str, size: Size) -> list[Box]:
        # The file's paths may start at another folder than the frames' do, so folders only tell namesakes apart.
        images = self._images.get(PurePosixPath(_key(name)).name, [])
        if len(images) > 1:
            images = [image for image in images if f"/{_key(image['file_name'])}".endswith(f"/{_key(name)}")]
        if not images:
            raise Unlabelled(f"{self.path} lists no image of this name")
        if len(images) > 1:
            raise FrameError(f"{self.path} lists {len(images)} images of this name")
        with explained(self.path, " as COCO boxes"):
            _check_size(images[0].get("width"), images[0].get("height"), size)
            return [self._box(item, size) for item in self._objects[images[0]["id"]]]

    def _box(self, item: Mapping[str, Any], size: Size) -> Box:
        if item.get("category_id") not in self._names or len(item.get("bbox") or ()) != 4:
            raise ValueError(f"annotation {item.get('id')} needs a 'bbox' of four numbers, and a listed 'category_id'")
        left, top, width, height = map(float, item["bbox"])
        edges = (left, top, left + width, top + height)
        return _checked_box(self._names[item["category_id"]], edges, size, bool(int(item.get("iscrowd") or 0)))
