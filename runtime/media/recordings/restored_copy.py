"""A copy of a recording's file, with the restored pictures added on sibling topics."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mcap.records import Message

from runtime.errors import FairweatherError, FrameError
from runtime.media.interface import Change, Incomplete, progress_through
from runtime.media.overlap import overlapped
from runtime.media.recordings.cameras import Cameras, chosen_channels
from runtime.media.recordings.pictures import RecordedPicture
from runtime.media.recordings.storage import Storage, Write
from runtime.ros_images import restored_topic

_FIRST_FRAMES, _MOST_NAMED = 10, 5


@dataclass
class _Step:
    """Records to copy, and then perhaps a picture."""

    records: Sequence[Any]
    picture: RecordedPicture | None = None
    #: The picture's new message; a video's new pixels; or the error, if the last record is one that cannot be read.
    result: Any = None


class RestoredCopy:
    def __init__(self, storage: Storage, topics: Sequence[str], change: Change) -> None:
        self._storage, self._change, self._cameras = storage, change, Cameras(storage)
        self._channels, self._blocks = chosen_channels(storage, topics)
        names = {channel.topic for channel in storage.channels.values()}
        if taken := [name for name in map(restored_topic, topics) if name in names]:
            raise FrameError(f"it has {taken[0]} already; restore the recording that it was made from")
        self._damage: list[str] = []
        self._frames, self._failures, self._first_failure = 0, 0, ""

    def write(self, target: Path) -> list[str]:
        """A picture that cannot be restored stops it only if none of the first can: the other messages are wanted."""
        stop = None
        siblings = {number: restored_topic(topic) for number, topic in self._channels.items()}
        with (
            progress_through(self._storage.path, self._blocks.frames) as progress,
            closing(overlapped(self._restore, self._steps())) as steps,
            self._storage.copy_to(target, siblings) as write,
            ThreadPoolExecutor(1) as writing,  # Ctrl-C reaches only the main thread, so no record is left half written.
        ):
            written = writing.submit(write, (), ())
            try:
                for step in steps:
                    written.result()
                    if self._failures >= _FIRST_FRAMES and not self._frames:
                        break
                    written = writing.submit(self._write, step, write)
                    progress.update(step.result is not None)
            except KeyboardInterrupt as error:
                stop = error
            written.result()
        if not self._frames and (stop or self._failures):
            raise stop or FrameError(self._first_failure)
        faults, notes = self._account()
        if stop:
            faults.append(f"it stopped after {self._frames} frames: it was interrupted")
        if faults:
            raise Incomplete("; ".join(faults + notes), self._frames) from stop
        return notes

    def _steps(self) -> Iterator[_Step]:
        for block in self._storage.blocks:
            records, damage = self._storage.read(block)
            start = 0
            ends = [n for n, x in enumerate(records, 1) if isinstance(x, Message) and x.channel_id in self._channels]
            for end in ends:
                try:
                    pictures = self._cameras.take(records[end - 1])
                except FrameError as error:
                    yield _Step(records[start:end], result=error)
                else:
                    yield _Step(records[start:end], *pictures[:1])
                    yield from (_Step((), picture) for picture in pictures[1:])
                start = end
            if start < len(records):
                yield _Step(records[start:])
            if damage:
                self._damage.append(damage)
                self._cameras.note_a_gap()
        yield from (_Step((), picture) for picture in self._cameras.finish())

    def _restore(self, step: _Step) -> _Step:
        if (picture := step.picture) is None:
            return step
        try:
            if picture.video_codec:
                step.result = self._change(self._cameras.videos[picture.channel.topic].pixels(picture))
            else:
                pixel_format, pixels, in_colour = picture.decode()
                data = picture.with_frame(self._change(pixels, pixel_format), in_colour)
                step.result = replace(picture.message, data=data)
        except FairweatherError as error:
            step.result = error
        return step

    def _write(self, step: _Step, write: Write) -> None:
        restored, picture = [], step.picture
        if isinstance(step.result, FairweatherError):
            message = picture.message if picture else step.records[-1]
            place = f"{self._channels[message.channel_id]} at {message.log_time / 1e9:.3f} s"
            self._failures, self._first_failure = self._failures + 1, self._first_failure or f"{place}: {step.result}"
        elif picture and picture.video_codec:
            restored = [self._cameras.videos[picture.channel.topic].encode(picture, step.result)]
        elif picture:
            restored = [step.result]
        write(step.records, restored)
        self._frames += len(restored)

    def _account(self) -> tuple[list[str], list[str]]:
        """Why the copy is not whole, and what else there is to say."""
        faults, notes = [*dict.fromkeys(self._storage.faults), *self._damage[:_MOST_NAMED]], []
        if len(self._damage) > _MOST_NAMED:
            faults.append(f"it is damaged in {len(self._damage) - _MOST_NAMED} more places")
        if self._failures:
            faults.append(f"{self._failures} frames could not be restored, the first on {self._first_failure}")
        for topic, video in self._cameras.videos.items():
            if early := video.before_first_picture if video.pictures else video.messages:
                notes.append(f"the first {early} messages of {topic} come before any key frame, and are only copied")
            if lost := video.messages - video.pictures - early:
                faults.append(f"{lost} messages of {topic} give no sound picture, and are only copied")
        return faults, notes
