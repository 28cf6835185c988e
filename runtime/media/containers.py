"""Opening a video file with any PyAV that we support, and telling whether it is all there."""

from __future__ import annotations

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import av

from runtime.errors import FrameError

#: Seconds by which a whole file's last packet may end before its stated duration.
_DURATION_SLACK = 0.5
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
#: The boxes at the top of an MP4, and in its moov, that FFmpeg reads or that hold nothing of their own.
_USUAL_BOXES = b"ftyp styp mdat wide free skip moof mfra sidx pdin prft mvhd iods trak mvex udta meta".split()
#: FFmpeg would draw text as video, and follow a playlist to other files.
_NOT_VIDEO = {"adf", "bin", "concat", "dash", "hls", "idf", "sdp", "tty", "xbin"}
#: Cameras write tags that are not UTF-8. PyAV 19 keeps their bytes by itself, and has dropped this option.
#: Python 3.10 has only PyAV 17.
_KEEP_TAG_BYTES: dict[str, Any] = (
    {"metadata_errors": "surrogateescape"} if int(av.__version__.split(".")[0]) < 19 else {}
)
# That option keeps FFmpeg from taking a name with a % in it for a series of images. Other files have no use for it.
warnings.filterwarnings("ignore", "The demuxer did not use these options: .'pattern_type'")


def open_container(path: Path, mode: Any = "r", **options: Any) -> Any:
    """By its absolute path, so that FFmpeg takes no name with a colon in it for a protocol."""
    return av.open(str(path.resolve()), mode, **options, **_KEEP_TAG_BYTES)


def is_cover(stream: Any) -> bool:
    return bool(stream.disposition & av.stream.Disposition.attached_pic)


def video_tracks(container: Any) -> list[Any]:
    return [stream for stream in container.streams.video if stream.codec_context and not is_cover(stream)]


@contextmanager
def opened_video(path: Path) -> Iterator[Any]:
    try:
        options = {"protocol_whitelist": "file", "pattern_type": "none"}
        with open_container(path, container_options=options) as container:
            if not video_tracks(container) or container.format.name in _NOT_VIDEO:
                raise FrameError(f"{path} has no video in it")
            yield container
    except av.FFmpegError as error:
        raise FrameError(f"{path} cannot be read as a video: {error.strerror}") from error


def is_cut_short(path: Path, container: Any, seconds: float) -> bool:
    """Whether it says that it is longer than it is, in bytes or in time. Its last packet ends at `seconds`."""
    if _stated_bytes(path, container) > path.stat().st_size:
        return True
    if container.format.flags & av.format.Flags.no_timestamps.value:  # Its duration is a guess from the bit rate.
        return False
    streams = [x for x in (*container.streams.video, *container.streams.audio) if x.duration and not is_cover(x)]
    stated = max((float(x.duration * x.time_base) for x in streams), default=(container.duration or 0) / av.time_base)
    return 0 < seconds < stated - _DURATION_SLACK


def _stated_bytes(path: Path, container: Any) -> int:
    """At least; 0 where it is not known. FFmpeg takes an early end for the end."""
    with path.open("rb") as file:
        head = file.read(128)
    if container.format.name == "avi":
        return int.from_bytes(head[4:8], "little") % 0xFFFFFFFF  # With every bit set, it is unknown.
    if "matroska" in container.format.name and _MATROSKA_SEGMENT in head:
        start = head.index(_MATROSKA_SEGMENT) + len(_MATROSKA_SEGMENT)
        length = 9 - head[start].bit_length()  # Its leading zeros count its bytes.
        unknown = 2 ** (7 * length) - 1
        return start + length + (int.from_bytes(head[start : start + length], "big") & unknown) % unknown
    last_entries = (stream.index_entries[-1] for stream in container.streams if len(stream.index_entries))
    return max((entry.pos + entry.size for entry in last_entries), default=0) if "mp4" in container.format.name else 0


def private_boxes(file: BinaryIO, start: int, end: int) -> Iterator[str]:
    """The names of an MP4's boxes that FFmpeg passes over. Many dashcams keep their positions in one."""
    while start + 8 <= end:
        file.seek(start)
        size, kind = struct.unpack(">I4s", file.read(8))
        size = int.from_bytes(file.read(8), "big") if size == 1 else size or end - start
        if kind == b"moov":
            yield from private_boxes(file, file.tell(), min(end, start + size))
        elif kind in (b"free", b"skip") and b"gps" in file.read(max(0, min(size - 8, 1 << 16))).lower():
            yield "gps"
        elif kind not in _USUAL_BOXES and any(kind):
            yield kind.decode("latin-1").strip()
        start += max(size, 8) if kind.isascii() and any(kind) else end
