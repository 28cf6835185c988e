"""What the live pipeline does with a frame besides restoring it, for frames of one size in host memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from runtime.bundle.formats import Formats, Rows
from runtime.frames import Size, enlarge

_COMPARED_ROWS = 32


class Frames(Protocol):
    def keep(self, frame: Any, stream: Any) -> Any:
        """A copy, so that the camera may use its buffer again."""

    def restore(self, camera: Callable[..., Any], frame: Any) -> Any: ...

    def raw(self, frame: Any) -> Any:
        """The frame as it is, in the format and at the size of a result."""

    def change(self, frame: Any, result: Any) -> float:
        """The mean absolute difference between the two, in levels, over `compared_rows`."""


def compared_rows(size: Size) -> Rows:
    count = min(_COMPARED_ROWS, size.height)
    return (2 * np.arange(count) + 1) * size.height // (2 * count)


class HostFrames:
    def __init__(self, formats: Formats, size: Size, scale: int) -> None:
        self._formats, self._scale, self._rows = formats, scale, compared_rows(size)

    def keep(self, frame: Any, stream: Any) -> Any:
        return frame.copy()

    def restore(self, camera: Callable[..., Any], frame: Any) -> Any:
        return camera(frame)

    def raw(self, frame: Any) -> Any:
        return self._formats.rgb_to_output(enlarge(self._formats.input_to_rgb(frame), self._scale))

    def change(self, frame: Any, result: Any) -> float:
        formats, scale = self._formats, self._scale
        rows = result.take(scale * self._rows, axis=int(formats.output == "tensor"))
        before, after = formats.input_to_rgb(frame, self._rows), formats.output_to_rgb(rows)[:, ::scale]
        return float((np.maximum(before, after) - np.minimum(before, after)).sum(dtype=np.uint32) / before.size)
