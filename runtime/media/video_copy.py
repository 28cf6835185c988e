"""A copy of a video file, with each of its video tracks restored."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av

from runtime.errors import FairweatherError, FrameError
from runtime.frames import Size
from runtime.media.containers import is_cover, is_cut_short, opened_video, video_tracks
from runtime.media.interface import Change, Incomplete, Track, Turn, progress_through
from runtime.media.overlap import overlapped
from runtime.media.video_colours import like, upright
from runtime.media.video_writer import VideoWriter, stream_name

#: Each video track's first frame and its result, by the track's index.
_FirstFrames = dict[int, tuple[av.VideoFrame, av.VideoFrame]]


@dataclass
class _Item:
    stream: Any
    #: A frame, or a packet to copy.
    content: Any
    #: A frame has one of these.
    turn: Turn | None = None
    result: av.VideoFrame | None = None


class VideoCopy:
    def __init__(self, path: Path, change: Change) -> None:
        self._path, self._change = path, change
        #: Why the result is not whole, and what a whole one has to say.
        self._faults: list[str] = []
        self._notes: list[str] = []
        self._frames, self._seconds = 0, 0.0
        #: By their streams' indices.
        self._tracks: dict[int, Track] = {}

    def write(self, target: Path) -> list[str]:
        stop: BaseException | None = None
        with opened_video(self._path) as container:
            first_frames = self._first_frames(container)
            covers = {stream.index: self._cover(stream.index) for stream in container.streams if is_cover(stream)}
            writer = VideoWriter(target, container, first_frames, covers)
            try:
                self._write_frames(container, first_frames, writer)
            except (av.FFmpegError, OSError, FairweatherError, KeyboardInterrupt) as error:
                stop = error
            try:
                writer.close()
                writer.check()
            except (av.FFmpegError, OSError) as error:
                stop, self._frames = stop or error, _playable_frames(target)
        why = "it was interrupted" if isinstance(stop, KeyboardInterrupt) else getattr(stop, "strerror", None) or stop
        if not self._frames:
            raise stop if isinstance(stop, FairweatherError | KeyboardInterrupt) else FrameError(why or "no frames")
        if stop:
            self._faults.insert(0, f"it stopped after {self._frames} frames, at {self._seconds:.2f} s: {why}")
        if self._faults:
            raise Incomplete("; ".join(self._faults + writer.losses + self._notes), self._frames) from stop
        return writer.losses + self._notes

    def _turn(self, index: int, frame: av.VideoFrame) -> Turn:
        if index not in self._tracks:
            self._tracks[index] = self._change.track("")
        return self._tracks[index].turn(frame.time or 0.0)

    def _first_frames(self, container: Any) -> _FirstFrames:
        """Each track's, with its result, since the header needs them all. One that is refused will be copied."""
        found, refusals = {}, []
        for track in video_tracks(container):
            with opened_video(self._path) as again:
                frames = (
                    frame for packet in again.demux(again.streams[track.index]) for frame in _decoded(packet) or ()
                )
                frame = next(frames, None)
            try:
                if frame is not None:
                    found[track.index] = frame, _restored(self._turn(track.index, frame), frame)
            except FrameError as error:
                refusals.append(error)
                self._faults.append(f"its {stream_name(track)} is not restored: {error}")
        if not found:
            raise refusals[0] if refusals else FrameError("none of its frames can be decoded")
        for stream in container.streams.video:
            if not is_cover(stream) and stream.index not in found and not refusals:
                self._notes.append(f"its {stream_name(stream)} is not restored: it has no frames that can be decoded")
        return found

    def _cover(self, index: int) -> bytes:
        with opened_video(self._path) as container:
            return bytes(next(container.demux(container.streams[index])))

    def _write_frames(self, container: Any, first_frames: _FirstFrames, writer: VideoWriter) -> None:
        tracks, unused = [container.streams[index] for index in first_frames], dict(first_frames)

        def in_order() -> Iterator[_Item]:
            for stream, content in self._frames_and_packets(container, tracks):
                item = _Item(stream, content)
                if isinstance(content, av.VideoFrame):
                    first, result = unused.pop(stream.index, (None, None))
                    if first is not None and first.pts == content.pts:
                        item.result = result
                    else:
                        item.turn = self._turn(stream.index, content)
                yield item

        def restored(item: _Item) -> tuple[Any, Any, av.VideoFrame | None]:
            return item.stream, item.content, _restored(item.turn, item.content) if item.turn else item.result

        sizes: dict[int, Size] = {}
        with (
            progress_through(self._path, sum(track.frames for track in tracks)) as progress,
            closing(overlapped(restored, in_order())) as items,
        ):
            for stream, content, result in items:
                if result is None:
                    self._copy(content, writer)
                    continue
                writer.write(stream.index, content, result)
                self._frames, self._seconds = self._frames + 1, content.time or 0.0
                progress.update()
                size = Size(content.width, content.height)
                note = f"its {stream_name(stream)} changes size to {size}, as the result does; not all players follow"
                if sizes.setdefault(stream.index, size) != size and note not in self._notes:
                    self._notes.append(note)

    def _copy(self, packet: Any, writer: VideoWriter) -> None:
        fault = f"its {stream_name(packet.stream)} has damaged packets, which are left out"
        try:
            writer.copy(packet)
        except av.InvalidDataError:
            if fault not in self._faults:
                self._faults.append(fault)

    def _frames_and_packets(self, container: Any, tracks: list[Any]) -> Iterator[tuple[Any, Any]]:
        """The frames of these tracks and the packets of all others, each with its stream."""
        end, damaged, concealed, begun = 0.0, 0, 0, set()
        for track in tracks:
            track.codec_context.thread_type = "AUTO"
        try:
            for packet in container.demux():
                if packet.pts is not None:
                    end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream in tracks:
                    frames = _decoded(packet)
                    damaged += frames is None and packet.stream.index in begun  # It can begin between key frames.
                    if frames:
                        concealed += sum(frame.is_corrupt for frame in frames)
                        begun.add(packet.stream.index)
                    yield from ((packet.stream, frame) for frame in frames or ())
                elif packet.size:
                    yield packet.stream, packet
        except av.FFmpegError as error:
            raise FrameError(f"the file is cut short or damaged ({error.strerror})") from error
        if is_cut_short(self._path, container, end):
            raise FrameError("the file is cut short")
        if concealed:
            self._notes.append(f"{concealed} of its frames are damaged, and the decoder has filled in what they lack")
        if damaged:
            self._faults.append(f"the file is cut short or damaged: {damaged} of its frames cannot be decoded")


def _restored(turn: Turn, frame: av.VideoFrame) -> av.VideoFrame:
    with turn as restore:
        restored = restore(upright(frame))
    return like(frame, restored)


def _decoded(packet: Any) -> list[av.VideoFrame] | None:
    """None if it is damaged."""
    try:
        return packet.decode()
    except av.InvalidDataError:
        return None


def _playable_frames(path: Path) -> int:
    with suppress(FrameError), opened_video(path) as container:
        return sum(1 for packet in container.demux(*video_tracks(container)) if packet.size and not packet.is_discard)
    return 0
