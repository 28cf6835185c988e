"""Measures of harm, from a frame and its result alone. docs/benchmarks.md defines each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from scipy import ndimage

from runtime.frames import Frame, Size, resize

Restore = Callable[[Frame], Frame]

#: A pixel is newly black if its brightest channel falls below the first level from at least the second. It is newly
#: white if its luma rises to the first from below the second.
_BLACK, _WHITE = (16, 32), (250, 240)
_CONTRAST_SIZE, _CONTRAST_PATCH, _PATCH = Size(640, 360), 20, 8
#: The sides of the lamps and signs that are put in, and the share of its light that a frame keeps at night.
_LAMPS, _SIGNS, _NIGHT = (2, 3, 5, 9), (12, 16, 24, 32), 0.08
#: The smallest frame that has room for them.
SMALLEST = Size(160, 90)
#: Clipping is placed at the square of this side that has most of it.
_NEIGHBOURHOOD = 90
#: The measures whose worst value is their highest.
HIGH_IS_BAD = ("newly_black_percent", "newly_white_percent", "patch_change")


@dataclass(frozen=True)
class Finding:
    value: float
    before: Frame
    after: Frame
    #: The row and the column of the harm, if it has a place.
    place: Sequence[int] | None = None


def _luma(frame: Frame) -> NDArray[np.float32]:
    return frame.astype(np.float32) @ np.array([0.299, 0.587, 0.114], np.float32)


def _ratio(after: Any, before: Any) -> float:
    """The small constant makes it 1 for a black or flat frame that stays so."""
    return float((after + 0.01) / (before + 0.01))


def local_contrast(frame: Frame) -> float:
    columns = _CONTRAST_SIZE.width // _CONTRAST_PATCH
    patches = _luma(resize(frame, *_CONTRAST_SIZE)).reshape(-1, _CONTRAST_PATCH, columns, _CONTRAST_PATCH)
    return float(patches.std(axis=(1, 3)).mean())


def _peak(values: NDArray[Any], side: int) -> tuple[float, Sequence[int]]:
    """The highest mean of any square of this side, and its centre."""
    means = ndimage.uniform_filter(values.astype(np.float32), side)
    return float(means.max()), [int(index) for index in np.unravel_index(means.argmax(), means.shape)]


def in_weather(frame: Frame, restored: Frame) -> dict[str, Finding]:
    before, after = _luma(frame), _luma(restored)
    black = (restored.max(axis=2) < _BLACK[0]) & (frame.max(axis=2) >= _BLACK[1])
    white = (after >= _WHITE[0]) & (before < _WHITE[1])
    return {
        "brightness_kept": Finding(_ratio(after.mean(), before.mean()), frame, restored),
        "newly_black_percent": Finding(100 * black.mean(), frame, restored, _peak(black, _NEIGHBOURHOOD)[1]),
        "newly_white_percent": Finding(100 * white.mean(), frame, restored, _peak(white, _NEIGHBOURHOOD)[1]),
        "contrast_gained": Finding(_ratio(local_contrast(restored), local_contrast(frame)), frame, restored),
    }


def in_clear_weather(frame: Frame, restored: Frame) -> dict[str, Finding]:
    change, place = _peak(np.abs(restored.astype(np.int16) - frame).mean(axis=2), _PATCH)
    return {"patch_change": Finding(change, frame, restored, place)}


def _squares(frame: Frame, sides: Sequence[int], heights: Sequence[float]) -> list[tuple[slice, slice]]:
    """One of each side, in a row across the frame, at each share of its height."""
    height, width = frame.shape[:2]
    lefts = [width * (2 * index + 1) // (2 * len(sides)) - side // 2 for index, side in enumerate(sides)]
    tops = [int(share * height) for share in heights]
    return [
        np.s_[top : top + side, left : left + side] for top in tops for left, side in zip(lefts, sides, strict=True)
    ]


def _least(
    frame: Frame, restored: Frame, squares: Sequence[tuple[slice, slice]], value: Callable[[Frame, Frame], float]
) -> Finding:
    values = [value(frame[square], restored[square]) for square in squares]
    return Finding(min(values), frame, restored, [side.start for side in squares[int(np.argmin(values))]])


def on_small_things(frame: Frame, restore: Restore) -> dict[str, Finding]:
    """White lamps in the frame darkened to night, and round signs in the frame as it is."""
    night, day = np.rint(_NIGHT * frame).astype(np.uint8), Image.fromarray(frame)
    lamps, signs = _squares(frame, _LAMPS, (0.3, 0.6)), _squares(frame, _SIGNS, (0.45,))
    for lamp in lamps:
        night[lamp] = 255
    draw = ImageDraw.Draw(day)
    for rows, columns in signs:
        left, top, side = columns.start, rows.start, rows.stop - rows.start
        draw.ellipse((left, top, left + side - 1, top + side - 1), "white", (200, 30, 30), side // 8)
        draw.line((left + side // 4, top + side // 2, left + 3 * side // 4, top + side // 2), "black", side // 6)
    signed = np.array(day)
    return {
        "dimmest_lamp": _least(night, restore(night), lamps, lambda _, after: float(_luma(after).mean())),
        "sign_contrast_kept": _least(
            signed, restore(signed), signs, lambda before, after: _ratio(_luma(after).std(), _luma(before).std())
        ),
    }
