"""The table and the pictures of the harm that models do. `training/harms.py` has the measures."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image, ImageDraw
from tqdm import tqdm

import weather
from benchmarks.report.results import Comparison, Results, thumbnail
from benchmarks.report.table import Table
from calibration.frames import spread
from runtime.errors import FrameError
from runtime.frames import Frame, Size, enlarge, resize
from runtime.media.interface import FrameSource, SourceFrame, read_one
from training.harms import HIGH_IS_BAD, SMALLEST, Finding, Restore, in_clear_weather, in_weather, on_small_things

#: The part of a frame that the page enlarges, and by how much.
_DETAIL, _ENLARGEMENT = Size(120, 90), 6


class BuiltInPhotos:
    path = Path("the built-in photos")
    topics: tuple[str, ...] = ()

    def __init__(self) -> None:
        self.photos = [scene.clean for scene in weather.ordinary_scenes(640, 360) if scene.clean is not None]

    def __len__(self) -> int:
        return len(self.photos)

    def name(self, index: int) -> str:
        return f"photo {index + 1}"

    def read(self, indices: Sequence[int]) -> Iterator[SourceFrame]:
        return (SourceFrame(self.name(index), self.photos[index]) for index in indices)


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
            if frame.shape[1] < SMALLEST.width or frame.shape[0] < SMALLEST.height:
                raise FrameError(f"it is {Size.of(frame)}, and the lamps and signs need {SMALLEST}; give --size")
            judge = in_clear_weather if is_clear else in_weather
            # Run every model before recording any, so that all rows are of the same frames.
            findings = {}
            for model, restore in restorers.items():
                findings[model] = judge(frame, restore(frame)) | on_small_things(frame, restore)
            for model in findings:
                for measure, finding in findings[model].items():
                    values[measure][model].append(finding.value)
                    worst_of = max if measure in HIGH_IS_BAD else min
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
