"""How well each measure that needs no boxes follows the true gain, over several sets and treatments.

Only the count of objects follows it well enough to give verdicts. The other two live here, to be checked again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter
from scipy.stats import spearmanr

import weather
from benchmarks.detecting.footage import Footage, Moment
from benchmarks.detecting.sightings import Sightings, Watcher
from benchmarks.detecting.tables import matched
from benchmarks.detecting.treatments import CLEAR, RAW, Treatment, open_treatments
from benchmarks.report.results import Results
from benchmarks.report.table import Table
from benchmarks.subjects.subject import Subject
from detection import (
    Box,
    Change,
    Detector,
    Labels,
    Matches,
    ap50_change,
    clahe,
    find_labels,
    images_of,
    open_labels,
    paired_change,
)
from detection.label_free import objects_change, turnover_counts
from detection.matches import Weights
from runtime.errors import FrameError
from runtime.frames import Frame, Size, to_frame
from runtime.media.interface import SourceFrame
from runtime.media.pictures import Settings

TRUE = "true_gain"
_LONGEST_SIDE = 640


def _filtered(frame: Frame, how: ImageFilter.Filter) -> Frame:
    return np.asarray(Image.fromarray(frame).filter(how))


#: What a team might try in place of a network. They widen the range of gains that the measures must follow.
_FILTERS: dict[str, Callable[[Frame], Frame]] = {
    "CLAHE, limit 4": partial(clahe, limit=4),
    "Unsharp mask": partial(_filtered, how=ImageFilter.UnsharpMask(2, 150, 0)),
    "Blur": partial(_filtered, how=ImageFilter.GaussianBlur(1)),
    "Gamma 1.5": lambda frame: to_frame((np.arange(256) / 255) ** 1.5)[frame],
}


class _SmallFootage(Footage):
    """Frames no larger than a detector takes them, as restoring each many times over would take hours."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.own_sizes: dict[str, Size] = {}

    def moments(self, results: Results) -> Iterator[Moment]:
        return (replace(moment, read=partial(self._shrunk, moment)) for moment in super().moments(results))

    def _shrunk(self, moment: Moment) -> SourceFrame:
        picture = Image.fromarray(moment.read().frame)
        self.own_sizes[moment.name] = Size(*picture.size)
        picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        return SourceFrame(moment.name, np.array(picture))


class _SmallLabels:
    def __init__(self, labels: Labels, footage: _SmallFootage) -> None:
        self.path, self._labels, self._footage = labels.path, labels, footage

    def read(self, name: str, size: Size) -> list[Box]:
        own = self._footage.own_sizes[name]
        scales = np.tile(np.divide(size, own), 2)
        return [replace(box, edges=tuple(scales * box.edges)) for box in self._labels.read(name, own)]


def check_measures(
    detector: Detector,
    subjects: Sequence[Subject],
    sets: Sequence[tuple[str, Path]],
    clear: Path,
    threshold: float,
    results: Results,
) -> None:
    treatments = open_treatments(subjects, Settings()) | {name: Treatment(x) for name, x in _FILTERS.items()}
    watcher, clear_footage = Watcher(detector, treatments, results), _SmallFootage(clear)
    cases: dict[tuple[str, str], dict[str, Change]] = {}
    for kind, folder in sets:
        footage, boxes = _SmallFootage(images_of(folder)), find_labels(images_of(folder))
        if boxes is None:
            raise FrameError(f"{folder} has no boxes")
        labelled = replace(watcher, labels=_SmallLabels(open_labels(boxes, detector.names), footage))
        real = labelled.watch(footage.moments(results), footage.frames)
        true = matched(real, detector, threshold, results)
        moved = labelled.watch(_a_frame_later(footage, results), footage.frames)
        synthetic = watcher.watch(_under_weather(clear_footage, kind, results), clear_footage.frames)
        own = _against_own_results(synthetic, threshold)
        for name in list(treatments)[1:]:
            cases[str(folder), name] = {
                TRUE: ap50_change(true[RAW], true[name]),
                "objects": objects_change(turnover_counts(real.found[RAW], real.found[name], threshold)),
                "steadiness": _steadiness_change(real, moved, name, threshold),
                "synthetic": ap50_change(own[RAW], own[name]),
            }
    results.add(_agreement_table(list(cases.values())))
    rows = [
        {"set": folder, "frames": name, **{key: f"{x.value:+.1f}, {x.word}" for key, x in changes.items()}}
        for (folder, name), changes in cases.items()
    ]
    results.add(Table("Each case", f"Changes from no restoration, with {detector.name}.", rows))


def _a_frame_later(footage: Footage, results: Results) -> Iterator[Moment]:
    """Labelled photos have no next frame. This stands in for it: a shift of 3 and 2 pixels, and a sensor's noise."""
    rng = np.random.default_rng(0)

    def read(moment: Moment) -> SourceFrame:
        shifted = np.pad(moment.read().frame, ((2, 0), (3, 0), (0, 0)), "edge")[:-2, :-3]
        return SourceFrame(moment.name, to_frame((shifted + 2 * rng.standard_normal(shifted.shape, "float32")) / 255))

    return (replace(moment, read=partial(read, moment)) for moment in footage.moments(results))


def _steadiness_change(first: Sightings, second: Sightings, name: str, threshold: float) -> Change:
    """In the percentage of objects that are seen in both of two frames, of those seen in either."""
    raw, treated = (turnover_counts(first.found[key], second.found[key], threshold) for key in (RAW, name))

    def held(counts: Weights, weights: Weights) -> float:
        totals = weights @ counts
        return 100 * totals[0] / max(totals.sum(), 1)

    return paired_change(lambda weights: held(treated, weights) - held(raw, weights), len(raw))


def _under_weather(footage: Footage, kind: str, results: Results) -> Iterator[Moment]:
    rng = np.random.default_rng(0)

    def read(moment: Moment) -> SourceFrame:
        clean = moment.read().frame
        return SourceFrame(moment.name, weather.add_weather(clean, kind, rng), clean)

    return (replace(moment, read=partial(read, moment)) for moment in footage.moments(results))


def _against_own_results(sightings: Sightings, threshold: float) -> dict[str, Matches]:
    """The truth is what the detector sees in the clear frames. What it half sees there counts neither way."""
    truth = [
        [replace(box, difficult=box.confidence < threshold) for box in boxes if box.confidence >= threshold / 2]
        for boxes in sightings.found[CLEAR]
    ]
    return {name: Matches(truth, found, threshold) for name, found in sightings.found.items()}


def _agreement_table(cases: Sequence[Mapping[str, Change]]) -> Table:
    rows = []
    for measure in list(cases[0])[1:]:
        pairs = [(case[measure], case[TRUE]) for case in cases]
        told = [(ours, true) for ours, true in pairs if ours.word != "cannot tell"]
        values = np.array([(ours.value, true.value) for ours, true in pairs])
        rows.append(
            {
                "measure": measure,
                "rank_correlation": round(float(spearmanr(values).statistic), 2) if np.ptp(values, 0).all() else None,
                "verdicts": len(told),
                "of_the_wrong_sign": sum(ours.value * true.value < 0 for ours, true in told),
                "against_a_true_verdict": sum(true.word not in (ours.word, "cannot tell") for ours, true in told),
            }
        )
    note = f"Over {len(cases)} cases, each a set and a treatment. A verdict is 'helps' or 'harms'."
    return Table("Each measure against the true gain in AP50", note, rows)
