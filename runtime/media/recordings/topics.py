"""Opening a recording's files, with the topics that were named, or else the only one that can be meant."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from runtime.bundle.formats import Formats
from runtime.errors import FrameError, printable
from runtime.frames import Size
from runtime.media.interface import MediaFile
from runtime.media.recordings import METADATA, has_recording_suffix, is_recording_folder
from runtime.media.recordings.cameras import Cameras
from runtime.media.recordings.messages import picture_channels
from runtime.media.recordings.metadata import Metadata
from runtime.media.recordings.opening import open_storage, version_of
from runtime.media.recordings.pictures import RecordedPicture
from runtime.media.recordings.recording import RecordingFile
from runtime.media.recordings.storage import messages_in

logger = logging.getLogger("fairweather.runtime")

#: A topic is given up after this many of its messages were refused.
_MOST_REFUSALS = 10


class _Topic(NamedTuple):
    description: str
    #: Cameras of the lowest rank are taken by default. None if it has no pictures to restore, as depth has not.
    rank: int | None = None
    is_video: bool = False


def open_recording(path: Path, named: Sequence[str]) -> MediaFile | None:
    """None if it has no images. The files of one folder are judged together, so that all take the same topics."""
    whole = path.parent if is_recording_folder(path.parent) else path
    topics = _choice_or_refusal(whole, tuple(named), version_of(whole), version_of(path.with_name(METADATA)))
    if isinstance(topics, str):
        raise FrameError(topics)
    if not topics:
        return None
    if path.name == METADATA:
        return Metadata(path, sorted(topics))
    return RecordingFile(path, sorted(topics), any(topic.is_video for topic in topics.values()))


@lru_cache(1)
def _choice_or_refusal(path: Path, named: tuple[str, ...], *_versions: object) -> dict[str, _Topic] | str:
    """Kept, as each file of a folder asks."""
    try:
        return _choose(path, named)
    except FrameError as error:
        return str(error)


def _choose(path: Path, named: Sequence[str]) -> dict[str, _Topic]:
    found = _survey_all(path)
    lines = (printable(f"{name}  ({topic.description})") for name, topic in sorted(found.items()))
    listing = "".join(f"\n    {line}" for line in lines) or " none"
    usable = {name: topic for name, topic in found.items() if topic.rank is not None}
    by_name = {name.strip("/"): name for name in usable}
    for name in named:
        if name.strip(" /") not in by_name:
            raise FrameError(f"{path} has no pictures on {name}. Its image topics:{listing}")
    if named or not found:
        return {name: usable[name] for name in (by_name[given.strip(" /")] for given in named)}
    lowest = min((topic.rank or 0 for topic in usable.values()), default=0)
    best = {name: topic for name, topic in usable.items() if topic.rank == lowest}
    if len(best) != 1:
        what = "several cameras; choose with --topic, which may be repeated" if best else "no pictures to restore"
        raise FrameError(f"{path} has {what}. Its image topics:{listing}")
    others = ", ".join(sorted(usable.keys() - best.keys()))
    logger.info(printable(f"{path}: taking {next(iter(best))}" + (f", and not {others}" if others else "")))
    return best


def _survey_all(path: Path) -> dict[str, _Topic]:
    """A file that is damaged is passed over here, so that it costs none of the others."""
    files = sorted(x for x in path.iterdir() if has_recording_suffix(x) and x.is_file()) if path.is_dir() else [path]
    found, faults = dict[str, _Topic](), [] if files else [FrameError(f"{path} has none of its recording's files")]
    for file in files:
        try:
            _survey(file, found)
        except FrameError as error:
            faults.append(error)
    if faults and not found:
        raise faults[0]
    return found


def _survey(path: Path, found: dict[str, _Topic]) -> None:
    """Adds each image topic, by the first of its pictures that can be decoded."""
    storage, refusals = open_storage(path), Counter[str]()
    cameras, channels, faults = Cameras(), picture_channels(storage), list(storage.faults)
    undecided = {topic for topic in channels.values() if topic not in found or found[topic].rank is None}
    for block in storage.blocks:
        if not any(block.counts.get(number) for number, topic in channels.items() if topic in undecided):
            continue
        records, damage = storage.read(block)
        faults += [damage] if damage else []
        for message in messages_in(records):
            topic = channels.get(message.channel_id, "")
            if topic not in undecided:
                continue
            try:
                pictures = cameras.take(RecordedPicture(storage.channels[message.channel_id], message))
                found[topic] = _describe(cameras, pictures[0]) if pictures else _Topic("video with no key frame")
            except FrameError as error:
                found[topic] = _Topic(str(error))
            refusals[topic] += topic not in cameras.videos
            if found[topic].rank is not None or refusals[topic] == _MOST_REFUSALS:
                undecided.remove(topic)
    found |= {picture.channel.topic: _describe(cameras, picture) for picture in cameras.finish()}
    if faults and not found:
        raise FrameError(f"{path} has no pictures that can be read: {faults[0]}")


def _describe(cameras: Cameras, picture: RecordedPicture) -> _Topic:
    """Colour ranks before grey. A video, or an array that OpenCV did not name, is often a copy of another topic."""
    is_video = bool(picture.video_codec)
    try:
        if is_video:
            size, is_grey = Size.of(cameras.frame(picture).frame), False
        else:
            pixel_format, pixels, in_colour = picture.decode()
            size, is_grey = Formats(pixel_format).size_of_input(pixels.shape), not in_colour
    except FrameError:
        return _Topic(f"{picture.encoding}, which cannot be restored")
    is_second_best = is_video or picture.encoding.lower().startswith("8uc")
    return _Topic(f"{picture.encoding}{' video' if is_video else ''}, {size}", 2 * is_grey + is_second_best, is_video)
