"""A frame: its pixels, and its size as people type it."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from runtime.errors import FrameError

#: 8-bit pixels. Unless a pixel format says otherwise, RGB as (height, width, 3).
Frame = NDArray[np.uint8]
#: RGB as a file has it: uint8, or uint16 with white at 65535.
Picture = NDArray[Any]

#: Above DCI 4K, in either orientation.
LONGEST_SIDE, MOST_PIXELS = 8192, 4096 * 3072
LARGEST_SCALE = 8
_NAMED = {"360p": (640, 360), "540p": (960, 540), "720p": (1280, 720), "1080p": (1920, 1080), "1440p": (2560, 1440)}
_NAMED |= dict.fromkeys(("2160p", "4k"), (3840, 2160))


class Size(NamedTuple):
    width: int
    height: int

    @classmethod
    def of(cls, frame: NDArray[Any]) -> Size:
        return cls(frame.shape[1], frame.shape[0])

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"

    def times(self, scale: int) -> Size:
        return Size(self.width * scale, self.height * scale)

    def checked(self) -> Size:
        if min(self) < 1 or max(self) > LONGEST_SIDE or self.width * self.height > MOST_PIXELS:
            raise FrameError(
                f"a frame of {self} is outside the limits: sides of 1 to {LONGEST_SIDE}, and {MOST_PIXELS:,} pixels"
            )
        return self


def parse_size(text: str) -> Size:
    named = _NAMED.get(text.strip().lower())
    if named:
        return Size(*named)
    match = re.fullmatch(r"\s*(\d{1,12})\s*[xX×*]\s*(\d{1,12})\s*", text)
    if match:
        return Size(int(match[1]), int(match[2])).checked()
    raise FrameError(f"{text!r} is not a size: write WIDTHxHEIGHT, such as 1280x720, or one of {', '.join(_NAMED)}")


def to_frame(values: NDArray[np.floating]) -> Frame:
    """[0, 1] to 8 bits: clamped and rounded."""
    return np.rint(np.clip(values, 0, 1) * 255).astype(np.uint8)


def to_8_bits(picture: Picture) -> Frame:
    return picture if picture.dtype == np.uint8 else to_frame(picture / np.float32(65535))


def resize(frame: Frame, width: int, height: int) -> Frame:
    from PIL import Image

    return np.array(Image.fromarray(frame).resize((width, height), Image.Resampling.BICUBIC))


def enlarge(frame: Picture, scale: int) -> Picture:
    return frame if scale == 1 else frame.repeat(scale, axis=0).repeat(scale, axis=1)
