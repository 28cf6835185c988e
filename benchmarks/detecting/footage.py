"""The frames of photos, videos and recordings in order, each with its camera and its time."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from benchmarks.report.results import Results
from runtime.errors import FrameError
from runtime.frames import to_8_bits
from runtime.media.containers import opened_video, video_tracks
from runtime.media.images import ImageFile
from runtime.media.interface import FrameSource, SourceFrame, read_one
from runtime.media.pairs import match_pairs
from runtime.media.recordings import has_recording_suffix
from runtime.media.sources import files_of, open_file, open_frames
from runtime.media.video import VideoFile
from runtime.media.video_colours import upright

#: Frames this close in time are near-copies, so the interval counts them as one.
STRETCH_SECONDS = 2


@dataclass(frozen=True)
class Moment:
    name: str
    #: Most frames of a long drive are passed over, so they are converted only when asked for.
    read: Callable[[], SourceFrame]
    #: Its file and topic. A photo has none.
    camera: tuple[str, str] | None = None
    seconds: float = 0.0

    @property
    def stretch(self) -> Hashable:
        return (self.camera[0], self.seconds // STRETCH_SECONDS) if self.camera else self.name


class Footage:
    """`rate` makes each folder of images a video. `clear` holds the same scenes in clear weather."""

    def __init__(
        self, path: Path, topics: Sequence[str] = (), rate: float | None = None, clear: Path | None = None
    ) -> None:
        whole = open_frames(path, topics=topics)
        if topics and not whole.topics:
            raise FrameError(f"--topic is for recordings, and {path} holds none")
        self.path, self.frames, self._rate, self._clear = path, len(whole), rate, clear
        self._root = path if path.is_dir() else path.parent
        opened = (open_file(file, topics) for file in sorted(files_of(whole), key=_by_number))
        self._sources = [source for source in opened if source is not None]
        self.has_video = bool(rate) or not all(isinstance(source, ImageFile) for source in self._sources)
        self._twins = {pair.degraded: pair for pair in match_pairs(path, clear)[0]} if clear else {}

    def moments(self, results: Results) -> Iterator[Moment]:
        for folder, sources in groupby(self._sources, lambda source: source.path.parent.relative_to(self._root)):
            for number, source in enumerate(sources):
                with results.leaving_out(source.path):
                    for moment in self._moments_of(source):
                        if self._rate and moment.camera is None:
                            moment = replace(moment, camera=(str(folder), ""), seconds=number / self._rate)
                        yield replace(moment, name=str(folder / moment.name))

    def _moments_of(self, source: FrameSource) -> Iterator[Moment]:
        if self._clear:
            if source.path not in self._twins:
                raise FrameError(f"it has no one clear frame in {self._clear}")
            pair = self._twins[source.path]
            yield Moment(source.name(0), lambda: SourceFrame(source.name(0), *pair.read()))
        elif isinstance(source, VideoFile):
            yield from _video_moments(source)
        elif has_recording_suffix(source.path):
            yield from _recorded_moments(source)
        else:
            yield from (Moment(source.name(index), partial(read_one, source, index)) for index in range(len(source)))


def _by_number(path: Path) -> tuple[Path, list[Any]]:
    """Puts frame9 before frame10."""
    return path.parent, [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name)]


def _video_moments(video: VideoFile) -> Iterator[Moment]:
    def read(name: str, frame: Any) -> SourceFrame:
        return SourceFrame(name, to_8_bits(upright(frame)))

    with opened_video(video.path) as container:
        track = video_tracks(container)[0]
        for index, frame in enumerate(container.decode(track)):
            # A bare stream has no times.
            seconds = index / float(track.guessed_rate or 25) if frame.time is None else frame.time
            yield Moment(video.name(index), partial(read, video.name(index), frame), (str(video.path), ""), seconds)


def _recorded_moments(recording: FrameSource) -> Iterator[Moment]:
    from runtime.media.recordings.cameras import Cameras, chosen_channels
    from runtime.media.recordings.opening import open_storage
    from runtime.media.recordings.pictures import RecordedPicture
    from runtime.media.recordings.storage import messages_in

    storage, cameras = open_storage(recording.path), Cameras()
    channels, blocks = chosen_channels(storage, recording.topics)
    faults = list(storage.faults)

    def pictures() -> Iterator[RecordedPicture]:
        for block, start in zip(storage.blocks, blocks.starts, strict=False):
            records, damage = storage.read(block)
            chosen = (message for message in messages_in(records) if message.channel_id in channels)
            for index, message in enumerate(chosen, start):
                yield from cameras.take(RecordedPicture(storage.channels[message.channel_id], message, index))
            if damage:
                faults.append(damage)
                cameras.note_a_gap()
        yield from cameras.finish()

    for picture in pictures():
        name, camera = recording.name(picture.number), (str(recording.path), picture.channel.topic)
        yield Moment(name, partial(cameras.frame, picture, name), camera, picture.seconds)
    if faults:
        raise FrameError(f"{faults[0]}; the rest is read")
