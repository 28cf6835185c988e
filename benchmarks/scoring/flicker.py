"""Flicker: how much the correction, result less input, changes from one frame to the next."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import Any

import numpy as np
from tqdm import tqdm

from benchmarks.report.table import Table
from benchmarks.scoring.restorers import REFERENCE, open_bundle, open_graph, open_reference
from benchmarks.scoring.scores import Restore
from benchmarks.subjects.graphs import distinct_lowerings, float_graph
from benchmarks.subjects.subject import Subject
from export.passes.order import deployed_graph
from runtime import FrameError
from runtime.bundle.choices import LOWERINGS
from runtime.frames import Frame, Size
from runtime.media.interface import FrameSource, read_one
from runtime.restorer import Restorer

#: A pixel is still if no channel of the input moved by more levels.
_STILL = 1


def flicker(frames: Iterable[Frame], restore: Restore) -> list[dict[str, Any]]:
    found, before = defaultdict(list), None
    for frame in frames:
        now = frame.astype(np.float32), restore(frame)
        if any(result.shape != frame.shape for result in now[1].values()):
            raise FrameError("flicker is measured for results of the input's size")
        if before is not None:
            motion = now[0] - before[0]
            still = np.abs(motion).max(axis=2) <= _STILL
            for name, result in now[1].items():
                change = result.astype(np.float32) - before[1][name] - motion
                at_still = np.abs(change[still]).mean() if still.any() else np.nan
                found[name].append((np.abs(change).mean(), at_still, np.abs(change.mean(axis=(0, 1))).max()))
        before = now
    columns = ("all_pixels", "still_pixels", "tone")
    return [
        {"result": name, **{key: _mean(values) for key, values in zip(columns, zip(*rows, strict=True), strict=True)}}
        for name, rows in found.items()
        if name != REFERENCE
    ]


def _mean(values: Iterable[float]) -> float | None:
    known = [float(value) for value in values if not np.isnan(value)]
    return round(fmean(known), 3) if known else None


def measure_flicker(
    label: str, subject: Subject | None, restorer: Restorer | None, video: FrameSource, most: int
) -> Table:
    count = min(most, len(video))
    if count < 2:
        raise FrameError(f"flicker needs at least two frames of {video.path}")
    size = Size.of(read_one(video, 0).frame)
    restorers = [open_bundle(restorer)] if restorer and (subject is None or size in restorer.sizes) else []
    if subject:
        restorers += [open_reference(subject.at(size))]
        shuffles = bool(subject.lowering and subject.lowering.shuffles_ties)
        for lowering in distinct_lowerings(subject, size, LOWERINGS):
            graph = float_graph(subject, size, lowering.but(shuffles_ties=shuffles))
            restorers += [open_graph(f"Ours, {graph.lowering.sort}, FP32", deployed_graph(graph.model, None))]
    frames = tqdm((item.frame for item in video.read(range(count))), "Flicker", count, unit="frame", leave=False)
    rows = flicker(frames, lambda frame: {k: v for restore in restorers for k, v in restore(frame).items()})
    note = (
        f"The first {count} frames, at {size}. The mean change of (result - input) between frames, in levels: over all "
        "pixels, which counts motion under a higher contrast too; where the input is still; and of the mean colour."
    )
    return Table(f"Flicker of {label} on {video.path.name}", note, rows)
