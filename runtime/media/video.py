"""Reading and writing video, a frame at a time, through PyAV."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import av
import numpy as np
from tqdm import tqdm

from runtime.errors import FairweatherError, FrameError
from runtime.files import replacing
from runtime.frames import Frame
from runtime.media.interface import SourceFrame

#: Seconds by which a whole file's last packet may end before its stated duration.
_DURATION_SLACK = 0.5


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    try:
        # By its absolute path, so that FFmpeg takes no name with a colon in it for a protocol.
        with av.open(str(path.resolve())) as container:
            if not container.streams.video:
                raise FrameError(f"{path} has no video in it")
            yield container, container.streams.video[0]
    except av.FFmpegError as error:
        raise FrameError(f"{path} cannot be read or written as a video: {error.strerror}") from error


def _upright(frame: av.VideoFrame) -> Frame:
    return np.ascontiguousarray(np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90)))


class _Encoder:
    """H.264, close to lossless, with the source's timestamps, colours and rotation."""

    def __init__(self, output: Any, source: Any, first: av.VideoFrame, picture: Frame) -> None:
        self.output, self.turns = output, round(first.rotation / 90)
        self.is_avi, self.next_stamp = source.container.format.name == "avi", 0
        self.step = max(1, round(1 / ((source.guessed_rate or 25) * source.time_base)))
        self.stream = stream = output.add_stream("libx264", source.guessed_rate, {"crf": "16", "preset": "veryfast"})
        stream.height, stream.width = np.rot90(picture, -self.turns).shape[:2]
        stream.pix_fmt = "yuv444p" if stream.width % 2 or stream.height % 2 else "yuv420p"
        stream.time_base = stream.codec_context.time_base = source.time_base
        if source.sample_aspect_ratio:
            stream.codec_context.sample_aspect_ratio = source.sample_aspect_ratio
        # Untagged video is read as BT.601, so it is written so too.
        self.matrix = "ITU709" if first.colorspace == 1 else "ITU601"
        stream.codec_context.colorspace = first.colorspace if first.colorspace in (1, 5, 6) else 2
        stream.codec_context.color_primaries, stream.codec_context.color_trc = first.color_primaries, first.color_trc
        if matrix := first.side_data.get("DISPLAYMATRIX"):
            stream.set_display_matrix(np.frombuffer(bytes(matrix), np.int32).tolist())

    def write(self, picture: Frame, like: av.VideoFrame) -> None:
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(np.rot90(picture, -self.turns)), format="rgb24")
        frame = frame.reformat(format=self.stream.pix_fmt, dst_colorspace=self.matrix, dst_color_range="MPEG")
        stamp = like.dts if self.is_avi else like.pts  # AVI stores only the times of decoding.
        frame.pts = self.next_stamp if stamp is None else stamp
        frame.time_base, frame.duration, self.next_stamp = like.time_base, like.duration, frame.pts + self.step
        self.output.mux(self.stream.encode(frame))


class VideoFile:
    def __init__(self, path: Path) -> None:
        self.path = path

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
                yield SourceFrame(self.name(wanted), _upright(frame))

    def rewrite(self, target: Path, change: Callable[[Frame], Frame]) -> None:
        """Whatever stops it, the frames already changed are kept, and the error says where it stopped."""
        with (
            _opened(self.path) as (container, video),
            replacing(target) as partial,
            av.open(str(partial.resolve()), "w") as output,
        ):
            frames, seconds, stop = _transcode(container, video, output, change, self.path.name)
            if not frames:
                raise stop or FrameError(f"{self.path} has no frames")
        if isinstance(stop, KeyboardInterrupt):
            raise stop
        if stop:
            raise FrameError(f"it stopped after {frames} frames, at {seconds:.2f} s, and those are in {target}: {stop}")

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


def _transcode(
    container: Any, video: Any, output: Any, restore: Callable[[Frame], Frame], name: str
) -> tuple[int, float, BaseException | None]:
    encoder, copies, early = None, {}, []
    frames, seconds, end = 0, 0.0, 0.0
    stop: BaseException | None = None
    with tqdm(desc=name, total=video.frames or None, unit="frame", leave=False) as progress:
        try:
            for packet in container.demux(video, *container.streams.audio):
                if packet.pts is not None:
                    end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream is not video and packet.size:
                    early.append(packet)
                for frame in packet.decode() if packet.stream is video else ():
                    picture = restore(_upright(frame))
                    if encoder is None:
                        encoder = _Encoder(output, video, frame, picture)
                        copies = {
                            audio.index: output.add_stream_from_template(audio) for audio in container.streams.audio
                        }
                    encoder.write(picture, like=frame)
                    frames, seconds = frames + 1, frame.time or 0.0
                    progress.update()
                # Sound waits only until the first picture has settled the file's header.
                while encoder and early:
                    sound = early.pop(0)
                    sound.stream = copies[sound.stream.index]
                    output.mux(sound)
            if container.duration and end < container.duration / av.time_base - _DURATION_SLACK:
                stop = FrameError("the file is cut short")
        except (av.FFmpegError, FairweatherError, KeyboardInterrupt) as error:
            stop = (
                FrameError(f"the file is cut short or damaged ({error.strerror})")
                if isinstance(error, av.FFmpegError)
                else error
            )
    if encoder:
        output.mux(encoder.stream.encode())
    return frames, seconds, stop
