"""The pixels and the time of a sensor_msgs/Image, from rclpy or from a recording."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from runtime.errors import FrameError
from runtime.frames import Frame

#: Each encoding's pixel format, by our name for it, and its bytes a pixel.
ENCODINGS = {
    "rgb8": ("rgb", 3),
    "bgr8": ("bgr", 3),
    "nv12": ("nv12", 1),
    "nv21": ("nv12", 1),
    "yuyv": ("yuyv", 2),
    "yuv422_yuy2": ("yuyv", 2),
    "uyvy": ("uyvy", 2),
    "yuv422": ("uyvy", 2),
    **{f"bayer_{order}8": (f"bayer_{order}", 1) for order in ("rggb", "bggr", "grbg", "gbrg")},
    "rgba8": ("rgba", 4),
    "bgra8": ("bgra", 4),
    "mono8": ("mono", 1),
    # As cv_bridge labels OpenCV's arrays when it is told no encoding.
    "8uc1": ("mono", 1),
    "8uc3": ("bgr", 3),
    "8uc4": ("bgra", 4),
}


def pixels_of(image: Any) -> tuple[str, Frame]:
    """Its pixel format, and a view of its data without the padding at the ends of the rows."""
    if image.encoding.lower() not in ENCODINGS:
        raise FrameError(f"its encoding is {image.encoding!r}, and not one of {', '.join(ENCODINGS)}")
    name, depth = ENCODINGS[image.encoding.lower()]
    data = np.frombuffer(image.data, np.uint8)
    rows, row_bytes = image.height, depth * image.width
    # Some drivers count NV12's rows of colour in the height, and some do not.
    if name == "nv12" and len(data) >= image.step * (rows * 3 // 2):
        rows = rows * 3 // 2
    if not (rows and 0 < row_bytes <= image.step and len(data) >= rows * image.step):
        raise FrameError(
            f"{len(data):,} bytes in rows of {image.step} cannot hold {image.width}x{image.height} in {name}"
        )
    pixels = data[: rows * image.step].reshape(rows, image.step)[:, :row_bytes]
    if image.encoding.lower() == "nv21":  # It has V before U.
        luma, chroma = np.split(pixels, [rows * 2 // 3])
        pixels = np.vstack([luma, chroma[:, np.arange(row_bytes) ^ 1]]) if row_bytes % 2 == 0 else pixels
    return name, pixels if depth == 1 else pixels.reshape(rows, image.width, depth)


def stamp_seconds(stamp: Any) -> float | None:
    """None for a stamp of zero, which is what a driver that sets none leaves."""
    return stamp.sec + stamp.nanosec / 1e9 or None


def restored_topic(topic: str) -> str:
    """In the same namespace, so that the camera's camera_info serves for both."""
    base = re.sub(r"/(compressed|ffmpeg|foxglove)$", "", topic)  # The name of its transport stays last.
    return f"{base}_restored{topic[len(base) :]}"
