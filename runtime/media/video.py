"""Reading and rewriting video, a frame at a time, through PyAV."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import av
from tqdm import tqdm

from runtime.errors import FairweatherError, FrameError
from runtime.frames import Frame
from runtime.media.containers import open_container
from runtime.media.interface import Incomplete, SourceFrame
from runtime.media.overlap import overlapped
from runtime.media.video_colours import like, upright
from runtime.media.video_writer import VideoWriter

#: Seconds by which a whole file's last packet may end before its stated duration.
_DURATION_SLACK = 0.5
#: FFmpeg would draw text as video, and follow a playlist to other files.
_NOT_VIDEO = {"adf", "bin", "concat", "dash", "hls", "idf", "sdp", "tty", "xbin"}


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    try:
        options = {"protocol_whitelist": "file", "pattern_type": "none"}
        with open_container(path, container_options=options) as container:
            covers = av.stream.Disposition.attached_pic
            streams = [x for x in container.streams.video if x.codec_context and not x.disposition & covers]
            if not streams or container.format.name in _NOT_VIDEO:
                raise FrameError(f"{path} has no video in it")
            yield container, streams[0]
    except av.FFmpegError as error:
        raise FrameError(f"{path} cannot be read as a video: {error.strerror}") from error


class VideoFile:
    topics: tuple[str, ...] = ()

    def __init__(self, path: Path) -> None:
        self.path = path

    def has_frames(self, count: int) -> bool:
        with suppress(FrameError), _opened(self.path) as (container, stream):
            if len(container.streams.video) > 1:  # If each has one frame, they are a photo's tiles.
                count = 2
            return len(list(islice((packet for packet in container.demux(stream) if packet.size), count))) == count
        return False

    @property
    def result_suffix(self) -> str:
        """Most kinds of file cannot hold H.264 with its times."""
        return {".m4v": ".mp4", ".mov": ".mov", ".mp4": ".mp4"}.get(self.path.suffix.lower(), ".mkv")

    def __len__(self) -> int:
        return len(self._index[0])

    def name(self, index: int) -> str:
        return f"{self.path.name}#{index}"

    def read(self, indices: Sequence[int]) -> Iterator[SourceFrame]:
        """Decodes from a key frame before each, so a frame costs no more in a long video than in a short one."""
        stamps, key_frames = self._index
        with _opened(self.path) as (container, stream):
            frames: Iterator[tuple[int, Any]] = enumerate(container.decode(stream))
            reached = 0
            for wanted in indices:
                # One key frame early: in a transport stream a seek can land after its mark.
                if (start := key_frames[max(0, bisect.bisect_right(key_frames, wanted) - 2)]) > reached:
                    container.seek(stamps[start], stream=stream)
                    frames = ((bisect.bisect_left(stamps, frame.pts), frame) for frame in container.decode(stream))
                if (frame := next((frame for index, frame in frames if index == wanted), None)) is None:
                    raise FrameError(f"{self.path} is cut short: frame {wanted} cannot be decoded")
                reached = wanted + 1
                yield SourceFrame(self.name(wanted), upright(frame))

    def rewrite(self, target: Path, change: Callable[[Frame], Frame]) -> None:
        def restored(item: av.VideoFrame | av.Packet) -> tuple[Any, av.VideoFrame | None]:
            return item, like(item, change(upright(item))) if isinstance(item, av.VideoFrame) else None

        writer, sounds, frames, seconds = None, [], 0, 0.0
        stop: BaseException | None = None
        with (
            _opened(self.path) as (container, video),
            tqdm(desc=self.path.name, total=video.frames or None, unit="frame", leave=False) as progress,
            closing(overlapped(restored, _frames_and_sound(container, video))) as items,
        ):
            try:
                for item, result in items:
                    if result is None:
                        sounds.append(item)
                    else:
                        writer = writer or VideoWriter(target, video, item, result)
                        writer.write(item, result)
                        frames, seconds = frames + 1, item.time or 0.0
                        progress.update()
                    while writer and sounds:  # Sound waits only until the first picture has settled the header.
                        writer.write_sound(sounds.pop(0))
            except (av.FFmpegError, OSError, FairweatherError, KeyboardInterrupt) as error:
                stop = error
            try:
                if writer:
                    writer.close()
            except (av.FFmpegError, OSError) as error:
                stop, frames = stop or error, _playable_frames(target)
        reason = (
            "it was interrupted" if isinstance(stop, KeyboardInterrupt) else getattr(stop, "strerror", None) or stop
        )
        if not frames:
            raise stop if isinstance(stop, FairweatherError | KeyboardInterrupt) else FrameError(reason or "no frames")
        if stop:
            raise Incomplete(f"it stopped after {frames} frames, at {seconds:.2f} s: {reason}", frames) from stop

    @cached_property
    def _index(self) -> tuple[list[int], list[int]]:
        """Each frame's timestamp, and the frames that decoding can start at: only the first, if times are unsure."""
        with _opened(self.path) as (container, stream):
            packets = [(x.pts, x.is_keyframe) for x in container.demux(stream) if x.size and not x.is_discard]
            is_avi = container.format.name == "avi"  # It stores only the times of decoding.
        if not packets:
            raise FrameError(f"{self.path} has no frames")
        stamps, key_stamps = [stamp for stamp, _ in packets], [stamp for stamp, is_key in packets if is_key]
        if is_avi or None in stamps or len(set(stamps)) < len(stamps) or key_stamps != sorted(key_stamps):
            return list(range(len(stamps))), [0]
        stamps.sort()
        return stamps, sorted({0, *(bisect.bisect_left(stamps, stamp) for stamp in key_stamps)})


def _playable_frames(path: Path) -> int:
    with suppress(FrameError):
        return len(VideoFile(path))
    return 0


def _frames_and_sound(container: Any, video: Any) -> Iterator[av.VideoFrame | av.Packet]:
    end, video.thread_type = 0.0, "AUTO"
    try:
        for packet in container.demux(video, *container.streams.audio):
            if packet.pts is not None:
                end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if packet.stream is video:
                yield from packet.decode()
            elif packet.size:
                yield packet
    except av.FFmpegError as error:
        raise FrameError(f"the file is cut short or damaged ({error.strerror})") from error
    # A bare stream's duration is only a guess from its bit rate.
    is_stated = not container.format.flags & av.format.Flags.no_timestamps.value and end
    if is_stated and container.duration and end < container.duration / av.time_base - _DURATION_SLACK:
        raise FrameError("the file is cut short")
