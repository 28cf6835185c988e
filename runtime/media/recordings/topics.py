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
from runtime.media.recordings.opening import open_storage, picture_connections, picture_in, version_of
from runtime.media.recordings.pictures import COMPRESSED, RAW
from runtime.media.recordings.recording import RecordingFile
from runtime.media.recordings.storage import Message, Storage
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
    if isinstance(topics := _choice_or_refusal(whole, tuple(named), version_of(whole), version_of(path.parent)), str):
        raise FrameError(topics)
    return (_Metadata if path.name == METADATA else RecordingFile)(path, topics) if topics else None


@lru_cache(1)
def _choice_or_refusal(path: Path, named: tuple[str, ...], *_versions: object) -> list[str] | str:
    """Kept, as each file of a folder asks."""
    try:
        return _choose(path, named)
    except FrameError as error:
        return str(error)


def _choose(path: Path, named: Sequence[str]) -> list[str]:
    found = _survey_folder(path) if path.name == METADATA else _survey(path)
    whole = path.parent if path.name == METADATA else path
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


def _survey_folder(metadata: Path) -> dict[str, _Topic]:
    """A file that is missing or damaged is passed over here, so that it costs none of the others."""
    with explained(metadata):
        content = _load(metadata)[_ROOT]
        files = [metadata.with_name(Path(name).name) for name in content["relative_file_paths"]]
        listed = (x["topic_metadata"] for x in content["topics_with_message_count"] if x["message_count"])
        expected = {x["name"] for x in listed if x["type"] in (RAW, COMPRESSED)}
    found, faults = dict[str, _Topic](), []
    for file in files:
        try:
            found = _survey(file) | found
        except FrameError as error:
            faults.append(error)
        if expected <= set(found):
            return found
    if faults and not found:
        raise faults[0]
    return found


def _survey(path: Path) -> dict[str, _Topic]:
    """Each image topic, by the first of its messages that can be decoded, within the first block that has any."""
    storage, found = open_storage(path), dict[str, _Topic]()
    topics = picture_connections(storage)
    for block in storage.blocks:
        undecided = {topic for number, topic in topics.items() if block.counts.get(number)} - set(found)
        with explained(path):
            for message in storage.messages(block) if undecided else ():
                if (topic := topics.get(message.connection)) in undecided:
                    found[topic] = _describe(storage, message)
                    if found[topic].in_colour is not None:
                        undecided.remove(topic)
    return found


def _describe(storage: Storage, message: Message) -> _Topic:
    picture = picture_in(storage, message)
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
