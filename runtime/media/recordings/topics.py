"""Opening a recording's files, with the topics that were named, or else the only one that can be meant."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML

from runtime.errors import FrameError
from runtime.frames import Frame, Size
from runtime.media.interface import MediaFile, SourceFrame, explained
from runtime.media.recordings import METADATA, is_recording_folder
from runtime.media.recordings.pictures import COMPRESSED, RAW
from runtime.media.recordings.recording import RecordingFile, open_storage, picture_connections, picture_in
from runtime.ros_images import restored_topic

logger = logging.getLogger("fairweather.runtime")

_ROOT = "rosbag2_bagfile_information"


class _Topic(NamedTuple):
    description: str
    #: None if it has no pictures that can be restored, as depth has not.
    in_colour: bool | None


def open_recording(path: Path, named: Sequence[str]) -> MediaFile | None:
    """None if it has no images. The files of one folder are judged together, so that all take the same topics."""
    whole = path.with_name(METADATA) if is_recording_folder(path.parent) else path
    status = whole.stat()
    if not (topics := _chosen_topics(whole, tuple(named), (status.st_ino, status.st_size, status.st_mtime_ns))):
        return None
    return (_Metadata if path.name == METADATA else RecordingFile)(path, topics)


@lru_cache(1)
def _chosen_topics(path: Path, named: tuple[str, ...], _version: object) -> list[str]:
    found, whole = _survey(path), path.parent if path.name == METADATA else path
    listing = "".join(f"\n    {name}  ({topic.description})" for name, topic in sorted(found.items())) or " none"
    by_name = {name.strip("/"): name for name in found}
    for name in named:
        if name.strip(" /") not in by_name or found[by_name[name.strip(" /")]].in_colour is None:
            raise FrameError(f"{whole} has no pictures on {name}. Its image topics:{listing}")
    if named or not found:
        return sorted({by_name[name.strip(" /")] for name in named})
    colour, grey = ([name for name, topic in found.items() if topic.in_colour is x] for x in (True, False))
    if len(colour or grey) != 1:
        what = (
            "several cameras; choose with --topic, which may be repeated"
            if colour or grey
            else "no pictures to restore"
        )
        raise FrameError(f"{whole} has {what}. Its image topics:{listing}")
    logger.info(f"{whole}: taking {(colour or grey)[0]}")
    return colour or grey


def _survey(path: Path) -> dict[str, _Topic]:
    """Each image topic, by its first message that can be decoded within its first block."""
    files, expected, found = [path], None, dict[str, _Topic]()
    if path.name == METADATA:
        with explained(path):
            content = _load(path)[_ROOT]
            files = [path.with_name(Path(name).name) for name in content["relative_file_paths"]]
            listed = (x["topic_metadata"] for x in content["topics_with_message_count"] if x["message_count"])
            expected = {x["name"] for x in listed if x["type"] in (RAW, COMPRESSED)}
    for file in files:
        storage = open_storage(file)
        connections = picture_connections(storage)
        for block in storage.blocks:
            if new := {
                x for x, count in block.counts.items() if count and x in connections and connections[x] not in found
            }:
                with explained(file):
                    for message in storage.messages(block):
                        known = found.get(connections.get(message.connection, ""))
                        if message.connection in new and (known is None or known.in_colour is None):
                            found[connections[message.connection]] = _describe(picture_in(storage, message))
        if expected is not None and expected <= set(found):
            break
    return found


def _describe(picture: Any) -> _Topic:
    try:
        frame, in_colour = picture.decode()
    except FrameError:
        return _Topic(f"{picture.encoding}, which cannot be restored", None)
    return _Topic(f"{picture.encoding}, {Size.of(frame)}", in_colour)


def _load(path: Path) -> Any:
    return YAML(typ="safe").load(path)


class _Metadata:
    """A folder's metadata.yaml. It has no frames; its result lists the restored topics too."""

    result_suffix = ".yaml"

    def __init__(self, path: Path, topics: Sequence[str]) -> None:
        self.path, self.topics = path, tuple(topics)

    def __len__(self) -> int:
        return 0

    def name(self, index: int) -> str:
        return self.path.name

    def read(self, indices: Sequence[int]) -> Iterator[SourceFrame]:
        return iter(())

    def rewrite(self, target: Path, change: Callable[[Frame], Frame]) -> None:
        content = (whole := _load(self.path))[_ROOT]
        listed = content["topics_with_message_count"]
        for entry in [x for x in listed if x["topic_metadata"]["name"] in self.topics]:
            topic = deepcopy(entry["topic_metadata"])
            listed.append({**entry, "topic_metadata": {**topic, "name": restored_topic(topic["name"])}})
            content["message_count"] += entry["message_count"]
        if len(content.get("files", ())) == 1:
            content["files"][0]["message_count"] = content["message_count"]
        writer = YAML(typ="safe")
        writer.default_flow_style = False
        writer.dump(whole, target)
