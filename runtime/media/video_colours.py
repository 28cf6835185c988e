"""Between a video's frames and upright RGB pictures, with the matrix that a player would use."""

from __future__ import annotations

import threading

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter

from runtime.frames import Frame

#: By default the converter rounds down, which darkens a frame by more than a level.
_EXACT = (
    Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT | Interpolation.FULL_CHR_H_INP
)
#: FFmpeg's number for each matrix, and PyAV's name.
MATRICES = {1: "ITU709", 4: "FCC", 5: "ITU601", 6: "ITU601", 7: "SMPTE240M", 9: "BT2020", 10: "BT2020"}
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


def upright(frame: av.VideoFrame) -> Frame:
    options = {"src_colorspace": MATRICES[matrix_of(frame)], "interpolation": _EXACT, "threads": 1}
    rgb = _converter("in").reformat(frame, format="rgb24", **options)  # type: ignore[arg-type]
    return np.ascontiguousarray(np.rot90(rgb.to_ndarray(), round(frame.rotation / 90)))


def like(frame: av.VideoFrame, picture: Frame) -> av.VideoFrame:
    """The picture turned back as that frame was, in its matrix and in limited range."""
    rgb = av.VideoFrame.from_ndarray(np.ascontiguousarray(np.rot90(picture, -round(frame.rotation / 90))), "rgb24")
    options = {"dst_colorspace": MATRICES[matrix_of(frame)], "dst_color_range": "MPEG", "interpolation": _EXACT}
    layout = "yuv444p" if rgb.width % 2 or rgb.height % 2 else "yuv420p"
    return _converter("out").reformat(rgb, format=layout, threads=1, **options)  # type: ignore[arg-type]
