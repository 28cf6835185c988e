"""From a recorded Image or CompressedImage to an RGB frame, and back."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from io import BytesIO
from typing import Any, cast

import numpy as np
from PIL import Image
from rosbags.rosbag2.storage_mcap import zstd
from rosbags.typesys import Stores, get_typestore
from rosbags.typesys.store import Typestore

from runtime.bundle.formats import Formats, InputFormat
from runtime.errors import FrameError
from runtime.frames import Frame, Size
from runtime.ros_images import ENCODINGS, pixels_of

RAW, COMPRESSED = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
_ZSTD = b"\x28\xb5\x2f\xfd"


@cache
def types(is_ros1: bool) -> Typestore:
    return get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)


class Picture:
    def __init__(self, data: bytes, message_type: str, is_ros1: bool) -> None:
        self._type, self._is_ros1, store = message_type, is_ros1, types(is_ros1)
        # A recorder can compress each message.
        self._is_packed = not is_ros1 and data.startswith(_ZSTD)
        data = zstd.decompress(data) if self._is_packed else data
        self._message: Any = (store.deserialize_ros1 if is_ros1 else store.deserialize_cdr)(data, message_type)
        self.encoding: str = getattr(self._message, "encoding" if message_type == RAW else "format")

    def decode(self) -> tuple[Frame, bool]:
        """The frame, and whether it is in colour."""
        name, pixels = pixels_of(self._message) if self._type == RAW else self._decompressed()
        if name == "mono":
            return np.dstack([pixels] * 3), False
        if name in ("rgba", "bgra"):
            name, pixels = name[:3], pixels[..., :3]
        formats = Formats(cast(InputFormat, name))
        if formats.input_shape(formats.size_of_input(pixels.shape).checked()) != pixels.shape:
            raise FrameError(f"{pixels.shape} is no shape of {name}")
        return np.array(formats.input_to_rgb(pixels), order="C"), True

    def with_frame(self, frame: Frame, in_colour: bool) -> bytes:
        """The message with another picture, and the same header."""
        image = Image.fromarray(frame).convert("RGB" if in_colour else "L")
        encoding = "mono8" if not in_colour else "bgr8" if self.encoding.startswith("bgr") else "rgb8"
        if self._type == RAW:
            data = image.tobytes("raw", "BGR") if encoding == "bgr8" else image.tobytes()
            width, height = Size.of(frame)
            fields = {"encoding": encoding, "width": width, "height": height, "step": len(data) // height}
        else:
            codec = "png" if "png" in self.encoding.lower() else "jpeg"
            image.save(file := BytesIO(), codec, quality=95, compress_level=1)
            data = file.getvalue()
            fields = {"format": f"{encoding}; {codec} compressed {'bgr8' if in_colour else 'mono8'}"}
        message, store = replace(self._message, data=np.frombuffer(data, np.uint8), **fields), types(self._is_ros1)
        packed = bytes((store.serialize_ros1 if self._is_ros1 else store.serialize_cdr)(message, self._type))
        return zstd.compress(packed) if self._is_packed else packed

    def _decompressed(self) -> tuple[str, Frame]:
        original = self.encoding.partition(";")[0].lower()
        try:
            image = Image.open(BytesIO(self._message.data), formats=["JPEG", "PNG", "TIFF"])
            if image.mode[0] in "IF":
                raise OSError("it has more than 8 bits")
            pixels = np.asarray(image if image.mode == "L" else image.convert("RGB"))
        except OSError as error:
            raise FrameError(f"its format is {self.encoding!r}, which is no 8-bit JPEG or PNG: {error}") from error
        if image.mode == "L":
            return ENCODINGS[original][0] if original.startswith("bayer") and original in ENCODINGS else "mono", pixels
        # As image_transport reads it: unless it says "compressed bgr", OpenCV was given RGB and took it for BGR.
        is_swapped = ";" in self.encoding and original[:3] in ("rgb", "bgr") and "compressed bgr" not in self.encoding
        return "bgr" if is_swapped else "rgb", pixels
