"""From what the detector saw to the verdicts and the tables, with boxes or without."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from functools import cache
from itertools import product
from typing import Any

from benchmarks.detecting.sightings import Sightings
from benchmarks.detecting.treatments import CLAHE, CLEAR, RAW, Treatment
from benchmarks.report.results import Results
from benchmarks.report.table import Table
from detection import Change, Detector, Matches, ap50_change, paired_change, verdict
from detection.label_free import objects_change, turnover_counts
from runtime.errors import FrameError, ModelError

logger = logging.getLogger("fairweather.benchmarks")

#: The change from the first treatment to the second.
Compare = Callable[[str, str], Change]

_INTERVALS = "The change is from no restoration, with its paired 95% interval; ms is what treating a frame took here."


def matched(sightings: Sightings, detector: Detector, threshold: float, results: Results) -> dict[str, Matches]:
    """Each treatment's detections against the boxes, over the classes that the detector has."""
    _require_frames(sightings, results)
    boxed = {box.label for boxes in sightings.truth for box in boxes if not box.difficult}
    if not boxed:
        problem = f"none of the {len(sightings.truth)} frames has a box" + (
            f" of {_listed(detector.classes.only)}" if detector.classes.only else ""
        )
        raise FrameError("\n  ".join([f"{problem}. Files of boxes are named as their frames are", *results.faults[:5]]))
    _require_detections(sightings, detector, 0)
    known = detector.labels or {box.label for found in sightings.found.values() for boxes in found for box in boxes}
    if not boxed & known:
        raise FrameError(
            f"the boxes have {_listed(boxed)}, and {detector.name} has {_listed(known)}. "
            "Join them with --merge, or name the detector's classes with --names"
        )
    # A function that lists no classes may have one that it never finds.
    scored = boxed & known if detector.labels else boxed
    if scored != boxed:
        logger.warning(f"Not scored, as {detector.name} has no such class: {_listed(boxed - scored)}. See --merge")
    truth = [[box for box in boxes if box.label in scored] for boxes in sightings.truth]
    matches = {name: Matches(truth, found, threshold) for name, found in sightings.found.items()}
    if not any(each.ap50() for each in matches.values()):
        raise FrameError(f"nothing that {detector.name} finds lies on a box of its class; check the boxes and --names")
    return matches


def report_with_boxes(
    sightings: Sightings, detector: Detector, treatments: Mapping[str, Treatment], threshold: float, results: Results
) -> None:
    matches = matched(sightings, detector, threshold, results)

    @cache
    def compare(before: str, after: str) -> Change:
        return ap50_change(matches[before], matches[after], sightings.stretches)

    def fewer_errors(name: str) -> Change:
        raw, treated = ((x.false + x.missed).sum(axis=0) for x in (matches[RAW], matches[name]))
        return paired_change(lambda weights: weights @ (raw - treated), len(raw), sightings.stretches)

    _give_verdicts(treatments, compare, "points of AP50", results)
    rows = [
        {"frames": name, "ap50": round(100 * each.ap50(), 1), **_outcome(name, compare, treatments)}
        for name, each in matches.items()
    ]
    note = f"{detector.name}, in points, as the mean over: {', '.join(matches[RAW].labels)}. {_INTERVALS}"
    results.add(Table("AP at an IoU of 0.5", note, rows))

    rows = []
    for name, each in matches.items():
        row = {"frames": name, **_figures(each)}
        if name != RAW:
            fewer = fewer_errors(name)
            row["fewer_errors"] = f"{fewer.value:.0f} ({fewer.low:.0f} to {fewer.high:.0f})"
        rows.append(row)
    note = (
        f"False and missed detections at a confidence of {threshold:g} and an IoU of 0.5. The average confidence is "
        "of the correct ones. AP is COCO's. These are the measures of the multi-weather paper's Table 5."
    )
    results.add(Table("Errors and omissions", note, rows))
    if len(matches[RAW].labels) > 1:
        pairs = product(matches[RAW].labels, matches)
        rows = [{"class": label, "frames": name, **_figures(matches[name], label)} for label, name in pairs]
        note = "AP is the plain mean over these, so a rare class can move it far. See --merge and --classes."
        results.add(Table("Each class", note, rows))


def report_without_boxes(
    sightings: Sightings, detector: Detector, treatments: Mapping[str, Treatment], threshold: float, results: Results
) -> None:
    _require_frames(sightings, results)
    _require_detections(sightings, detector, threshold)
    found = sightings.found

    @cache
    def compare(before: str, after: str) -> Change:
        return objects_change(turnover_counts(found[before], found[after], threshold), sightings.stretches)

    _give_verdicts(treatments, compare, "objects in 100", results)
    results.conclude(
        "With no boxes, a false detection counts as an object, and two that both help may be ranked wrongly. "
        "Look at what appears and vanishes, on the page that --html writes."
    )
    rows = []
    for name in found:
        _, appeared, vanished = turnover_counts(found[RAW], found[name], threshold).sum(axis=0).tolist()
        objects = sum(box.confidence >= threshold for boxes in found[name] for box in boxes)
        counts = {"objects": objects, "appear": appeared, "vanish": vanished}
        rows.append({"frames": name, **counts, **_outcome(name, compare, treatments)})
    note = f"{detector.name}, at a confidence of {threshold:g}. {_INTERVALS}"
    results.add(Table("Objects that appear and vanish", note, rows))


def _give_verdicts(treatments: Mapping[str, Treatment], compare: Compare, unit: str, results: Results) -> None:
    for name in treatments:
        if name not in (RAW, CLAHE):
            results.conclude(verdict(name, compare(RAW, name), unit=unit))
            results.conclude(verdict(name, compare(CLAHE, name), CLAHE, unit))
    results.conclude(verdict(CLAHE, compare(RAW, CLAHE), unit=unit))


def _outcome(name: str, compare: Compare, treatments: Mapping[str, Treatment]) -> dict[str, Any]:
    """A row's change from no restoration, and its cost."""
    row: dict[str, Any] = dict.fromkeys(("change", "from", "to", "verdict"))
    if name != RAW:
        change = compare(RAW, name)
        row |= {"change": round(change.value, 1), "verdict": change.word}
        if change.has_interval:
            row |= {"from": round(change.low, 1), "to": round(change.high, 1)}
    if name != CLEAR:
        row |= {"ms": treatments[name].milliseconds, "runs_on": treatments[name].runs_on}
    return row


def _figures(matches: Matches, label: str | None = None) -> dict[str, Any]:
    figures = matches.figures(label)
    return figures | {key: round(100 * figures[key], 1) for key in ("ap50", "ap")}


def _require_frames(sightings: Sightings, results: Results) -> None:
    if not sightings.stretches:
        reasons = results.faults[:5] or ["a video's boxes are named after its frames, as in drive.mp4#7.txt"]
        raise FrameError("\n  ".join(["no frame can be scored:", *reasons]))


def _require_detections(sightings: Sightings, detector: Detector, threshold: float) -> None:
    scores = [boxes[0].confidence for found in sightings.found.values() for boxes in found if boxes]
    what = _listed(detector.classes.only) or "anything"
    if not scores:
        raise ModelError(
            f"{detector.name} does not find {what} in any of the {len(sightings.stretches)} frames, restored or not. "
            "Check that it takes RGB, from 0 to 1 if it is a network, and that its classes have the right names"
        )
    if max(scores) < threshold:
        raise ModelError(
            f"{detector.name} does not find {what} at a confidence of {threshold:g}; its highest is {max(scores):.2f}. "
            "Give a lower --confidence"
        )


def _listed(names: set[str] | frozenset[str]) -> str:
    return ", ".join(map(repr, sorted(names)[:10])) + (" and more" if len(names) > 10 else "")
