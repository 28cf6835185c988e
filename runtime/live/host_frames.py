"""What the live pipeline does with a frame besides restoring it, for frames of one size in host memory."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Protocol

import numpy as np

from runtime.bundle.formats import Formats, Rows, colour_rows
from runtime.frames import Frame, Size, enlarge

logger = logging.getLogger("fairweather.runtime")

_COMPARED_ROWS = 16


class Frames(Protocol):
    def keep(self, frame: Any, stream: Any) -> Any:
        """A copy, so that the camera may use its buffer again."""

    def restore(self, camera: Callable[..., Any], frame: Any) -> Any: ...

    def raw(self, frame: Any) -> Any:
        """The frame as it is, in the format and at the size of a result."""

    def change(self, frame: Any, result: Any) -> float:
        """The mean absolute difference between the two, in levels, over `compared_rows`."""


def compared_rows(size: Size) -> Rows:
    """Evenly spread, in pairs as NV12 has them."""
    pairs = max(1, size.height // 2)
    count = min(_COMPARED_ROWS // 2, pairs)
    first = 2 * ((2 * np.arange(count) + 1) * pairs // (2 * count))
    return np.column_stack([first, first + 1]).ravel()[: size.height]


@cache
def load_converter(formats: Formats) -> Callable[[Frame], Frame]:
    """OpenCV is no dependency: its wheels overwrite each other, and would hide JetPack's and ROS's own."""
    if not (formats.is_yuv or formats.is_bayer):
        return formats.input_to_rgb
    try:
        from runtime.live.opencv_colours import input_to_rgb
    except ImportError:
        logger.warning(f"Without OpenCV, raw {formats.input} frames take several times the CPU; install it")
        return formats.input_to_rgb
    return partial(input_to_rgb, formats)


class HostFrames:
    def __init__(self, formats: Formats, size: Size, scale: int) -> None:
        self._formats, self._scale, self._rows = formats, scale, compared_rows(size)
        self._to_rgb = load_converter(formats)

    def keep(self, frame: Any, stream: Any) -> Any:
        return frame.copy()

    def restore(self, camera: Callable[..., Any], frame: Any) -> Any:
        return camera(frame)

    def raw(self, frame: Any) -> Any:
        rgb = enlarge(self._to_rgb(frame), self._scale)
        is_ready = self._formats.output == "rgb" and not np.may_share_memory(rgb, frame)
        return rgb if is_ready else self._formats.rgb_to_output(rgb)

    def change(self, frame: Any, result: Any) -> float:
        formats, scale = self._formats, self._scale
        rows = result.take(scale * self._rows, axis=int(formats.output == "tensor"))
        before, after = self._rows_in_rgb(frame), formats.output_to_rgb(rows)[:, ::scale]
        return float((np.maximum(before, after) - np.minimum(before, after)).sum(dtype=np.uint32) / before.size)

    def _rows_in_rgb(self, frame: Frame) -> Frame:
        """The backend waits for this, so where the rows make a small frame of their own, they go the fast way."""
        if self._formats.is_bayer:
            return self._formats.input_to_rgb(frame, self._rows)
        if self._formats.input == "nv12":
            return self._to_rgb(frame[np.append(self._rows, colour_rows(frame, self._rows))])
        return self._to_rgb(frame[self._rows])
