"""A copy of a recording's file, with each camera's restored pictures and their statuses added on new topics."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from mcap.records import Message

from runtime.errors import FairweatherError, FrameError
from runtime.frames import Picture
from runtime.media.interface import Change, Incomplete, Turn, progress_through
from runtime.media.overlap import overlapped
from runtime.media.recordings.cameras import Cameras, chosen_channels
from runtime.media.recordings.messages import Header
from runtime.media.recordings.pictures import RecordedPicture
from runtime.media.recordings.statuses import serialise_status, status_type
from runtime.media.recordings.storage import NewChannel, Storage, Write
from runtime.ros_images import restored_topic
from runtime.ros_status import Report, frame_report, refusal_report, status_topic

_FIRST_FRAMES, _MOST_NAMED = 10, 5


@dataclass
class _Frame:
    """A camera's message on its way from the reading thread, through a worker, to the writing thread."""

    message: Message
    #: Empty if the message cannot be read.
    header: Header
    #: Both are None if there is nothing to restore.
    picture: RecordedPicture | None = None
    turn: Turn | None = None
    #: An image's result is its new message's data. A video's is pixels, which must be encoded in order.
    restored_data: bytes | None = None
    restored_pixels: Picture | None = None
    error: FairweatherError | None = None
    #: A video's message that its decoder gave no picture for. `VideoTopic` counts these.
    is_undecoded: bool = False


class _Step(NamedTuple):
    """Records to copy, and then perhaps a frame."""

    records: Sequence[Any]
    frame: _Frame | None = None


class RestoredCopy:
    def __init__(self, storage: Storage, topics: Sequence[str], change: Change) -> None:
        self._storage = storage
        self._undecoded: list[RecordedPicture] = []
        self._cameras = Cameras(on_undecoded=self._undecoded.append)
        self._channels, self._blocks = chosen_channels(storage, topics)
        present = {channel.topic for channel in storage.channels.values()}
        for name in (*map(restored_topic, topics), *map(status_topic, topics)):
            if name in present:
                raise FrameError(f"it has {name} already; restore the recording that it was made from")
        self._tracks = {topic: change.track(topic) for topic in topics}
        #: By the camera's channel.
        self._picture_channels: dict[int, NewChannel] = {}
        self._status_channels: dict[int, NewChannel] = {}
        for number, topic in self._channels.items():
            self._picture_channels[number] = NewChannel(restored_topic(topic), number)
            own_type = status_type(storage.channels[number].encoding)
            self._status_channels[number] = NewChannel(status_topic(topic), number, own_type)
        self._damage: list[str] = []
        self._next_index = Counter[str]()
        self._frames, self._failures, self._first_failure = 0, 0, ""

    def write(self, target: Path) -> list[str]:
        """A picture that cannot be restored stops it only if none of the first can: the other messages are wanted."""
        stop = None
        new_channels = [*self._picture_channels.values(), *self._status_channels.values()]
        with (
            progress_through(self._storage.path, self._blocks.frames) as progress,
            closing(overlapped(self._restore, self._steps())) as steps,
            self._storage.copy_to(target, new_channels) as write,
            ThreadPoolExecutor(1) as writing,  # Ctrl-C reaches only the main thread, so no record is left half written.
        ):
            written = writing.submit(write, (), ())
            try:
                for step in steps:
                    written.result()
                    if self._failures >= _FIRST_FRAMES and not self._frames:
                        break
                    written = writing.submit(self._write, step, write)
                    progress.update(step.frame is not None)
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
            for end, record in enumerate(records, 1):
                if isinstance(record, Message) and record.channel_id in self._channels:
                    frames = self._frames_after(record)
                    yield _Step(records[start:end], frames[0] if frames else None)
                    yield from (_Step((), frame) for frame in frames[1:])
                    start = end
            if start < len(records):
                yield _Step(records[start:])
            if damage:
                self._damage.append(damage)
                self._cameras.note_a_gap()
        yield from (_Step((), frame) for frame in self._frames_of(self._cameras.finish()))

    def _frames_after(self, message: Message) -> list[_Frame]:
        """The message's own frame; or, for a video, those that its decoder is now done with."""
        header = Header()
        try:
            picture = RecordedPicture(self._storage.channels[message.channel_id], message)
            header = picture.header
            ready = self._cameras.take(picture)
        except FrameError as error:
            return [_Frame(message, header, error=error)]
        return self._frames_of(ready)

    def _frames_of(self, ready: Sequence[RecordedPicture]) -> list[_Frame]:
        frames = [_Frame(picture.message, picture.header, is_undecoded=True) for picture in self._undecoded]
        self._undecoded.clear()
        for picture in ready:
            turn = self._tracks[picture.channel.topic].turn(picture.seconds)
            frames.append(_Frame(picture.message, picture.header, picture, turn))
        return frames

    def _restore(self, step: _Step) -> _Step:
        frame = step.frame
        if frame is None or frame.picture is None or frame.turn is None:
            return step
        picture = frame.picture
        try:
            with frame.turn as turn:  # Leaving it lets the camera's later frames go on, even if this one fails.
                if picture.video_codec:
                    frame.restored_pixels = turn(self._cameras.videos[picture.channel.topic].pixels(picture))
                else:
                    pixel_format, pixels, in_colour = picture.decode()
                    frame.restored_data = picture.with_frame(turn(pixels, pixel_format), in_colour)
        except FairweatherError as error:
            frame.error = error
        return step

    def _write(self, step: _Step, write: Write) -> None:
        frame = step.frame
        if frame is None:
            write(step.records, ())
            return
        number, restored = frame.message.channel_id, self._restored_message(frame)
        added = [(self._picture_channels[number], restored)] if restored else []
        encoding = self._storage.channels[number].encoding
        status = serialise_status(encoding, frame.message.data, frame.header, self._report(frame))
        added.append((self._status_channels[number], replace(restored or frame.message, data=status)))
        write(step.records, added)
        if restored:
            self._frames += 1
        elif frame.error:
            place = f"{self._channels[number]} at {frame.message.log_time / 1e9:.3f} s"
            self._failures += 1
            self._first_failure = self._first_failure or f"{place}: {frame.error}"

    def _restored_message(self, frame: _Frame) -> Message | None:
        if frame.restored_data is not None:
            return replace(frame.message, data=frame.restored_data)
        if frame.picture and frame.restored_pixels is not None:
            return self._cameras.videos[frame.picture.channel.topic].encode(frame.picture, frame.restored_pixels)
        return None

    def _report(self, frame: _Frame) -> Report:
        topic = self._channels[frame.message.channel_id]
        if frame.is_undecoded:
            return refusal_report(
                topic, "it gives no picture: it is damaged, or the key frame that it needs is missing"
            )
        if isinstance(frame.error, FrameError):
            return refusal_report(topic, str(frame.error))
        index = self._next_index[topic]
        self._next_index[topic] += 1
        if frame.error or frame.turn is None:
            return frame_report(topic, "error", index, detail=str(frame.error))
        return frame_report(topic, frame.turn.status, index, frame.turn.change)

    def _account(self) -> tuple[list[str], list[str]]:
        """Why the copy is not whole, and what else there is to say."""
        faults, notes = [*dict.fromkeys(self._storage.faults), *self._damage[:_MOST_NAMED]], []
        if len(self._damage) > _MOST_NAMED:
            faults.append(f"it is damaged in {len(self._damage) - _MOST_NAMED} more places")
        if self._failures:
            faults.append(f"{self._failures} frames could not be restored, the first on {self._first_failure}")
        for topic, video in self._cameras.videos.items():
            early = video.before_first_picture if video.pictures else video.messages
            lost = video.messages - video.pictures - early
            if early:
                notes.append(f"the first {early} messages of {topic} come before any key frame, and are only copied")
            if lost:
                faults.append(f"{lost} messages of {topic} give no sound picture, and are only copied")
        return faults, notes
