"""Between a video's frames and upright RGB pictures, with the matrix that a player would use."""

from __future__ import annotations

import threading

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from runtime.frames import Picture

#: By number, since PyAV 17, the last for Python 3.10, has no names for these: bilinear, with accurate rounding and
#: full chroma each way. By default the converter rounds down, which darkens a frame by more than a level.
_EXACT = 0x2 | 0x40000 | 0x2000 | 0x4000
#: FFmpeg's number for each matrix, and its converter's.
MATRICES = {1: 1, 4: 4, 5: 5, 6: 5, 7: 7, 9: 9, 10: 9}
_BT709, _BT601 = 1, 6
_converters = threading.local()


def matrix_of(frame: av.VideoFrame) -> int:
    """Its own; or, if it is untagged, BT.709 for HD and BT.601 below that."""
    if frame.colorspace in MATRICES:
        return frame.colorspace
    return _BT709 if frame.width >= 1280 or frame.height > 576 else _BT601


def _converter(direction: str) -> VideoReformatter:
    """Each thread keeps its own, since making one costs more than using it."""
    return vars(_converters).setdefault(direction, VideoReformatter())


def bits_of(frame: av.VideoFrame) -> int:
    return 8 if frame.format.is_bayer else frame.format.components[0].bits


def upright(frame: av.VideoFrame) -> Picture:
    """With 16 bits a sample, if the frame has over 8."""
    options = {"src_colorspace": MATRICES[matrix_of(frame)], "interpolation": _EXACT, "threads": 1}
    rgb = _converter("in").reformat(frame, format="rgb48le" if bits_of(frame) > 8 else "rgb24", **options)
    return np.ascontiguousarray(np.rot90(rgb.to_ndarray(), round(frame.rotation / 90)))


def like(frame: av.VideoFrame, picture: Picture) -> av.VideoFrame:
    """The picture turned back as that frame was, with its matrix and its share of colour, in limited range."""
    is_deep = picture.dtype == np.uint16
    turned = np.ascontiguousarray(np.rot90(picture, -round(frame.rotation / 90)))
    rgb = av.VideoFrame.from_ndarray(turned, "rgb48le" if is_deep else "rgb24")
    rgb.colorspace = matrix = MATRICES[matrix_of(frame)]  # PyAV 17 takes BT.2020 only from the frame.
    options = {"dst_colorspace": matrix, "dst_color_range": "MPEG", "interpolation": _EXACT}
    layout = f"yuv{_subsampling(frame.format, rgb.width, rgb.height)}p" + ("10le" if is_deep else "")
    return _converter("out").reformat(rgb, format=layout, threads=1, **options)  # type: ignore[arg-type]


def _subsampling(source: av.VideoFormat, width: int, height: int) -> str:
    is_grey = len(source.components) < 3 and not source.has_palette
    if width % 2 or height % 2 or (source.chroma_width(4) == 4 and not is_grey):
        return "444"
    return "422" if source.chroma_height(4) == 4 and not is_grey else "420"
