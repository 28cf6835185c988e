"""Frames of one size on a backend that takes host arrays."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from runtime.bundle.field_steps import Layout
from runtime.bundle.formats import Formats, Rows, colour_rows
from runtime.frames import Frame, Size, enlarge

_SAMPLED_ROWS = 16


def sampled_rows(size: Size) -> Rows:
    """Those by which a frame's light and its change are judged: evenly spread, in pairs as NV12 has them."""
    pairs = max(1, size.height // 2)
    count = min(_SAMPLED_ROWS // 2, pairs)
    first = 2 * ((2 * np.arange(count) + 1) * pairs // (2 * count))
    return np.column_stack([first, first + 1]).ravel()[: size.height]


@cache
def load_converter(formats: Formats) -> Callable[[Frame], Frame]:
    """OpenCV is no dependency: its wheels overwrite each other, and would hide JetPack's and ROS's own."""
    if not (formats.is_yuv or formats.is_bayer):
        return formats.input_to_rgb
    try:
        from runtime.video.opencv_colours import input_to_rgb
    except ImportError:
        return formats.input_to_rgb
    return partial(input_to_rgb, formats)


class HostFrames:
    def __init__(self, layout: Layout) -> None:
        self.layout, self._formats, self._rows = layout, layout.formats, sampled_rows(layout.size)
        self._to_rgb = load_converter(layout.formats)

    def keep(self, frame: Any, stream: Any) -> Any:
        """A copy, so that the camera may use its buffer again."""
        return frame.copy()

    def to_backend(self, array: Any) -> Any:
        """The array where the backend works on it."""
        return array

    def to_host(self, array: Any) -> Any:
        return array

    def empty(self, name: str) -> Any:
        """For a step's output, where the backend works."""
        return self.layout.tensor(name).empty()

    def restore(self, camera: Callable[..., Any], frame: Any) -> Any:
        return camera(frame)

    def raw(self, frame: Any) -> Any:
        """The frame as it is, in the format and at the size of a result. It needs no kernel of the backend's."""
        rgb = enlarge(self._to_rgb(frame), self.layout.scale)
        is_ready = self._formats.output == "rgb" and not np.may_share_memory(rgb, frame)
        return rgb if is_ready else self._formats.rgb_to_output(rgb)

    def frame_rows(self, frame: Any) -> Frame:
        """The sampled rows, in RGB."""
        if self._formats.is_bayer:
            return self._formats.input_to_rgb(frame, self._rows)
        if self._formats.input == "nv12":
            return self._to_rgb(frame[np.append(self._rows, colour_rows(frame, self._rows))])
        return self._to_rgb(frame[self._rows])

    def result_rows(self, result: Any) -> Frame:
        """The pixels of a result that `frame_rows` gives of its frame."""
        scale = self.layout.scale
        rows = result.take(scale * self._rows, axis=int(self._formats.output == "tensor"))
        return self._formats.output_to_rgb(rows)[:, ::scale]
