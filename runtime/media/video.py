"""A video file as a source of frames, which are those of its first video track."""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from runtime.errors import FrameError
from runtime.frames import Picture, to_8_bits
from runtime.media.containers import opened_video, video_tracks
from runtime.media.interface import Change, SourceFrame
from runtime.media.video_colours import upright
from runtime.media.video_copy import VideoCopy
from runtime.media.video_writer import can_copy, is_made_anew

#: By FFmpeg's name for a kind of file that can hold H.264 beside tracks that MKV cannot.
_OWN_SUFFIXES = {"mpegts": ".ts", "mov,mp4,m4a,3gp,3g2,mj2": ".mp4"}


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    with opened_video(path) as container:
        yield container, video_tracks(container)[0]


def deep_picture(path: Path, size: tuple[int, int]) -> Picture | None:
    """An image file's samples as they are stored, if FFmpeg finds over 8 bits in a picture of that size."""
    with suppress(FrameError), _opened(path) as (container, stream):
        layout = stream.codec_context.format
        if layout and layout.components[0].bits > 8 and (layout.width, layout.height) == size:
            frame = next(container.decode(stream))
            return np.rot90(upright(frame), -round(frame.rotation / 90))
    return None


def colour_codes(path: Path) -> tuple[int, int] | None:
    """An image file's primaries and transfer curve, by their numbers in H.273."""
    with suppress(FrameError), _opened(path) as (_, stream):
        return stream.codec_context.color_primaries, stream.codec_context.color_trc
    return None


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
        """Most kinds of file cannot hold H.264 with its times, so they become MKV, unless that would cost a track."""
        suffix = {".m4v": ".mp4", ".mov": ".mov", ".mp4": ".mp4"}.get(self.path.suffix.lower())
        if suffix:
            return suffix
        with suppress(FrameError), opened_video(self.path) as container:
            own = _OWN_SUFFIXES.get(container.format.name, ".mkv")
            others = (x for x in container.streams if x.type in ("data", "subtitle") and not is_made_anew(x))
            if any(can_copy(stream, own) and not can_copy(stream, ".mkv") for stream in others):
                return own
        return ".mkv"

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
                start = key_frames[max(0, bisect.bisect_right(key_frames, wanted) - 2)]
                if start > reached:
                    container.seek(stamps[start], stream=stream)
                    frames = ((bisect.bisect_left(stamps, frame.pts), frame) for frame in container.decode(stream))
                frame = next((frame for index, frame in frames if index == wanted), None)
                if frame is None:
                    raise FrameError(f"{self.path} is cut short: frame {wanted} cannot be decoded")
                reached = wanted + 1
                yield SourceFrame(self.name(wanted), to_8_bits(upright(frame)))

    def rewrite(self, target: Path, change: Change) -> list[str]:
        return VideoCopy(self.path, change).write(target)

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
