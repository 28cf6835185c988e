"""From a recorded message to its picture, and from a restored picture to a message like it."""

from __future__ import annotations

import re
from io import BytesIO
from typing import Any, cast

import numpy as np
from mcap.records import Message
from PIL import Image

from runtime.bundle.formats import Formats, InputFormat
from runtime.errors import FrameError
from runtime.frames import Frame
from runtime.media.interface import explained
from runtime.media.recordings.messages import header_of, parse, serialise
from runtime.media.recordings.storage import Channel
from runtime.ros_images import ENCODINGS, pixels_of, stamp_seconds

#: FFmpeg's decoder for each of the names that messages give a codec or its encoder, such as libx264 or hevc_nvenc.
_VIDEO_CODECS = {"h264": r"264|^avc", "hevc": r"265|hevc", "vp9": r"vp9", "libdav1d": r"av1"}


class RecordedPicture:
    def __init__(self, channel: Channel, message: Message, number: int = 0) -> None:
        """`number` counts the file's chosen messages."""
        self.channel, self.message, self.number = channel, message, number
        with explained("it"):
            self.fields = parse(channel, message.data)
        self.header = header_of(self.fields)
        self.is_raw = hasattr(self.fields, "step")
        self.encoding: str = getattr(self.fields, "encoding", None) or getattr(self.fields, "format", "")
        named = self.encoding.lower().partition(";")[0]
        self.video_codec = next((codec for codec, names in _VIDEO_CODECS.items() if re.search(names, named)), None)
        #: PyAV's, once the topic's decoder has given it.
        self.video_frame: Any = None

    @property
    def seconds(self) -> float:
        """When it was taken, by its stamp; or, if that is zero, when it was recorded."""
        return stamp_seconds(self.header) or self.message.log_time / 1e9

    def decode(self) -> tuple[InputFormat, Frame, bool]:
        """Its pixel format and its pixels, and whether it is in colour."""
        with explained("it"):
            name, pixels = pixels_of(self.fields) if self.is_raw else self._decompressed()
        if name == "mono":
            return "rgb", np.dstack([pixels] * 3), False
        if name in ("rgba", "bgra"):
            name, pixels = name[:3], pixels[..., :3]
        formats = Formats(cast(InputFormat, name))
        if formats.input_shape(formats.size_of_input(pixels.shape).checked()) != pixels.shape:
            raise FrameError(f"{pixels.shape} is no shape of {name}")
        return formats.input, pixels, True

    def with_frame(self, frame: Frame, in_colour: bool) -> bytes:
        """The message with another picture, and the same header."""
        image = Image.fromarray(frame).convert("RGB" if in_colour else "L")
        is_bgr = self.encoding.lower().startswith(("bgr", "8uc"))
        encoding = "mono8" if not in_colour else "bgr8" if is_bgr else "rgb8"
        if self.is_raw:
            data = image.tobytes("raw", "BGR") if encoding == "bgr8" else image.tobytes()
            step = len(data) // image.height
            return self.with_data(data, encoding=encoding, width=image.width, height=image.height, step=step)
        codec = "png" if "png" in self.encoding.lower() else "jpeg"
        file = BytesIO()
        image.save(file, codec, quality=95, compress_level=1)
        in_full = f"{encoding}; {codec} compressed {'bgr8' if in_colour else 'mono8'}"
        return self.with_data(file.getvalue(), format=codec if "foxglove" in self.channel.message_type else in_full)

    def with_data(self, data: bytes, **changes: Any) -> bytes:
        return serialise(self.channel, self.message.data, self.fields, data, changes)

    def _decompressed(self) -> tuple[str, Frame]:
        original, _, stored = self.encoding.lower().partition(";")
        try:
            image = Image.open(BytesIO(self.fields.data), formats=["JPEG", "PNG", "TIFF", "WEBP"])
            if image.mode[0] in "IF":
                raise OSError("it has more than 8 bits")
            pixels = np.asarray(image if image.mode == "L" else image.convert("RGB"))
        except OSError as error:
            raise FrameError(f"its format is {self.encoding!r}, which is no 8-bit JPEG or PNG: {error}") from error
        if image.mode == "L":
            is_mosaic = original.startswith("bayer") and original in ENCODINGS and "mono" not in stored
            return ENCODINGS[original][0] if is_mosaic else "mono", pixels
        # As image_transport reads it: unless it says "compressed bgr", OpenCV was given RGB and took it for BGR.
        is_swapped = stored and original[:3] in ("rgb", "bgr") and "compressed bgr" not in stored
        return "bgr" if is_swapped else "rgb", pixels
