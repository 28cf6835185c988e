"""A frame's size, as people type it."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from numpy.typing import NDArray

from runtime.errors import FrameError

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
    if named := _NAMED.get(text.strip().lower()):
        return Size(*named)
    if match := re.fullmatch(r"\s*(\d{1,12})\s*[xX×*]\s*(\d{1,12})\s*", text):
        return Size(int(match[1]), int(match[2])).checked()
    raise FrameError(f"{text!r} is not a size: write WIDTHxHEIGHT, such as 1280x720, or one of {', '.join(_NAMED)}")
