"""Measures of harm, from a frame and its result alone. docs/benchmarks.md defines each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from scipy import ndimage
from tqdm import tqdm

import weather
from benchmarks.report.results import Comparison, Results, thumbnail
from benchmarks.report.table import Table
from calibration.frames import spread
from runtime.errors import FrameError
from runtime.frames import Frame, Size, enlarge, resize
from runtime.media.interface import FrameSource, SourceFrame, read_one

Restore = Callable[[Frame], Frame]

#: A pixel is newly black if its brightest channel falls below the first level from at least the second. It is newly
#: white if its luma rises to the first from below the second.
_BLACK, _WHITE = (16, 32), (250, 240)
_CONTRAST_SIZE, _CONTRAST_PATCH, _PATCH = Size(640, 360), 20, 8
#: The sides of the lamps and signs that are put in, and the share of its light that a frame keeps at night.
_LAMPS, _SIGNS, _NIGHT = (2, 3, 5, 9), (12, 16, 24, 32), 0.08
_SMALLEST = Size(160, 90)
#: The part of a frame that the page enlarges, and by how much.
_DETAIL, _ENLARGEMENT = Size(120, 90), 6
#: The measures whose worst value is their highest.
_HIGH_IS_BAD = ("newly_black_percent", "newly_white_percent", "patch_change")


@dataclass(frozen=True)
class Finding:
    value: float
    before: Frame
    after: Frame
    #: The row and the column of the harm, if it has a place.
    place: Sequence[int] | None = None


class BuiltInPhotos:
    path = Path("the built-in photos")
    topics: tuple[str, ...] = ()

    def __init__(self) -> None:
        self.photos = [scene.clean for scene in weather.ordinary_scenes(*_CONTRAST_SIZE) if scene.clean is not None]

    def __len__(self) -> int:
        return len(self.photos)

    def name(self, index: int) -> str:
        return f"photo {index + 1}"

    def read(self, indices: Sequence[int]) -> Iterator[SourceFrame]:
        return (SourceFrame(self.name(index), self.photos[index]) for index in indices)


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
        "newly_black_percent": Finding(100 * black.mean(), frame, restored, _peak(black, _DETAIL.height)[1]),
        "newly_white_percent": Finding(100 * white.mean(), frame, restored, _peak(white, _DETAIL.height)[1]),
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


def _picture(frame: Frame, place: Sequence[int] | None) -> bytes:
    """The whole frame; or the part round the harm, enlarged, with the whole in its corner."""
    if place is None:
        return thumbnail(frame)
    (row, column), size = place, Size.of(frame)
    top = min(max(0, row - _DETAIL.height // 2), size.height - _DETAIL.height)
    left = min(max(0, column - _DETAIL.width // 2), size.width - _DETAIL.width)
    detail = Image.fromarray(enlarge(frame[top : top + _DETAIL.height, left : left + _DETAIL.width], _ENLARGEMENT))
    whole, box = Image.fromarray(frame), (left, top, left + _DETAIL.width, top + _DETAIL.height)
    ImageDraw.Draw(whole).rectangle(box, outline="yellow", width=1 + whole.width // 150)
    whole.thumbnail((detail.width // 4, detail.height // 4))
    detail.paste(whole)
    return thumbnail(np.asarray(detail))


def measure_harm(
    restorers: Mapping[str, Restore],
    source: FrameSource,
    is_clear: bool,
    size: Size | None,
    most: int,
    results: Results,
) -> Table:
    #: By measure, then by model: every frame's value.
    values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    worst: dict[tuple[str, str], tuple[str, Finding]] = {}
    title = f"{'Clear frames' if is_clear else 'Frames'} of {source.path}" + (f" at {size}" if size else "")
    for index in tqdm(spread(len(source), most), title, unit="frame", leave=False):
        with results.leaving_out(f"{source.path}: {source.name(index)}"):
            item = read_one(source, index)
            frame = resize(item.frame, *size) if size else item.frame
            if frame.shape[1] < _SMALLEST.width or frame.shape[0] < _SMALLEST.height:
                raise FrameError(f"it is {Size.of(frame)}, and the lamps and signs need {_SMALLEST}; give --size")
            judge = in_clear_weather if is_clear else in_weather
            # Run every model before recording any, so that all rows are of the same frames.
            findings = {}
            for model, restore in restorers.items():
                findings[model] = judge(frame, restore(frame)) | on_small_things(frame, restore)
            for model in findings:
                for measure, finding in findings[model].items():
                    values[measure][model].append(finding.value)
                    worst_of = max if measure in _HIGH_IS_BAD else min
                    if finding.value == worst_of(values[measure][model]):
                        worst[measure, model] = item.name, finding
    rows = []
    for measure, model in product(values, restorers):
        name, finding = worst[measure, model]
        all_frames = values[measure][model]
        figures = {"median": round(median(all_frames), 3), "worst": round(finding.value, 3), "worst_frame": name}
        rows.append({"measure": measure, "model": model, "frames": len(all_frames), **figures})
        caption = f"{model}: {measure.replace('_', ' ')} {finding.value:.3g}, in {name}"
        before, after = _picture(finding.before, finding.place), _picture(finding.after, finding.place)
        results.comparisons.append(Comparison(caption, before, after, f"{title}: the worst"))
    note = (
        "What is kept or gained is a ratio to the input's. A patch's change and a lamp are in levels; the lamps are "
        "put in at 255, with the frame darkened to night."
    )
    return Table(title, note, rows)
