"""Encoding restored frames, close to lossless, for a video file or a recording's topic."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

import av
from av.video.frame import PictureType

from runtime.media.video_colours import matrix_of

_LIMITED_RANGE, _CONSTANT_LUMINANCE, _BT2020 = 1, 10, 9
_FIRST_FIELD = {2: "tff", 4: "tff", 3: "bff", 5: "bff"}


class Encoder:
    """A packet's pts is its frame's number. Each key frame has the headers that decoding starts from."""

    def __init__(self, codec: str, rate: Fraction, at_once: bool = False, field_order: int = 0) -> None:
        """`at_once` gives each frame's packet before the next frame is taken, and so makes no B-frames."""
        self._codec, self._rate, self._at_once, self._field_order = codec, rate, at_once, field_order
        self._context: Any = None
        self.frames = 0

    def start(self, context: Any, source: av.VideoFrame, result: av.VideoFrame) -> None:
        """Sets up a codec's context for frames like `result`, which is `source` restored."""
        own = "repeat-headers=1" + (":log-level=none" if self._codec == "libx265" else "")
        options = {"crf": "16", "preset": "veryfast", "forced-idr": "1"}
        if self._at_once:
            options["tune"] = "zerolatency"
        if self._field_order in _FIRST_FIELD:
            options["flags"] = "+ildct+ilme"
            own += f":{_FIRST_FIELD[self._field_order]}=1"
        if self._field_order:
            context.field_order = self._field_order
        context.options = {**options, f"{self._codec.removeprefix('lib')}-params": own}
        context.width, context.height, context.pix_fmt = _layout(result)
        context.framerate, context.time_base = self._rate, 1 / self._rate
        context.thread_type, context.color_range = "SLICE" if self._at_once else "FRAME", _LIMITED_RANGE
        context.colorspace = _BT2020 if matrix_of(source) == _CONSTANT_LUMINANCE else matrix_of(source)
        context.color_primaries, context.color_trc = source.color_primaries, source.color_trc
        self._context, self._layout = context, _layout(result)

    def encode(self, source: av.VideoFrame, result: av.VideoFrame, as_key_frame: bool = False) -> list[av.Packet]:
        """Where the size or the depth changes, the stream starts anew with it."""
        packets = []
        if self._context is None or _layout(result) != self._layout:
            packets = self.flush()
            self.start(av.CodecContext.create(self._codec, "w"), source, result)
        result.pts, result.time_base = self.frames, 1 / self._rate
        result.pict_type = PictureType.I if as_key_frame else PictureType.NONE
        self.frames += 1
        return packets + self._context.encode(result)

    def flush(self) -> list[av.Packet]:
        return self._context.encode(None) if self._context else []


def _layout(frame: av.VideoFrame) -> tuple[int, int, str]:
    return frame.width, frame.height, frame.format.name
