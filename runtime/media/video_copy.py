"""A copy of a video file, with each of its video tracks restored."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import av

from runtime.errors import FairweatherError, FrameError
from runtime.frames import Size
from runtime.media.containers import is_cover, is_cut_short, opened_video, video_tracks
from runtime.media.interface import Change, Incomplete, progress_through
from runtime.media.overlap import overlapped
from runtime.media.video_colours import like, upright
from runtime.media.video_writer import VideoWriter, stream_name


class VideoCopy:
    def __init__(self, path: Path, change: Change) -> None:
        self._path, self._change = path, change
        #: Why the result is not whole, and what a whole one has to say.
        self._faults: list[str] = []
        self._notes: list[str] = []
        self._frames, self._seconds = 0, 0.0

    def write(self, target: Path) -> list[str]:
        stop: BaseException | None = None
        with opened_video(self._path) as container:
            first_frames = self._first_frames(container)
            covers = {x.index: self._cover(x.index) for x in container.streams if is_cover(x)}
            writer = VideoWriter(target, container, first_frames, covers)
            try:
                self._write_frames(container, [container.streams[index] for index in first_frames], writer)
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

    def _restored(self, frame: av.VideoFrame) -> av.VideoFrame:
        return like(frame, self._change(upright(frame)))

    def _first_frames(self, container: Any) -> dict[int, tuple[av.VideoFrame, av.VideoFrame]]:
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
                    found[track.index] = frame, self._restored(frame)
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

    def _write_frames(self, container: Any, tracks: list[Any], writer: VideoWriter) -> None:
        def restored(item: tuple[Any, Any]) -> tuple[Any, Any, av.VideoFrame | None]:
            stream, content = item
            return stream, content, self._restored(content) if isinstance(content, av.VideoFrame) else None

        sizes: dict[int, Size] = {}
        with (
            progress_through(self._path, sum(track.frames for track in tracks)) as progress,
            closing(overlapped(restored, self._frames_and_packets(container, tracks))) as items,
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
        end, damaged, begun = 0.0, 0, set()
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
                        begun.add(packet.stream.index)
                    yield from ((packet.stream, frame) for frame in frames or ())
                elif packet.size:
                    yield packet.stream, packet
        except av.FFmpegError as error:
            raise FrameError(f"the file is cut short or damaged ({error.strerror})") from error
        if is_cut_short(self._path, container, end):
            raise FrameError("the file is cut short")
        if damaged:
            self._faults.append(f"the file is cut short or damaged: {damaged} of its frames cannot be decoded")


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
