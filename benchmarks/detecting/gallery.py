"""The frames in which the most objects appear and vanish, for the page."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw

from benchmarks.detecting.footage import Moment
from benchmarks.detecting.treatments import CLEAR, RAW
from benchmarks.report.results import Comparison, thumbnail
from detection import Box
from detection.label_free import Turnover, turnover
from runtime.frames import Frame

_SHOWN = 6


class Gallery:
    """It draws frames as they go by, since a bundle with a memory would not give the same frame again."""

    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        #: By heading, then by stretch of video, so that near-copies do not fill the page: a count and its frame.
        self._best: dict[str, dict[Hashable, tuple[int, Comparison]]] = defaultdict(dict)

    def offer(
        self,
        moment: Moment,
        versions: Mapping[str, Frame],
        found: Mapping[str, Sequence[Box]],
        truth: Sequence[Box] | None,
    ) -> None:
        for name in versions.keys() - {RAW, CLEAR}:
            objects = turnover(found[RAW], found[name], self._threshold, truth)
            for what, boxes in (("appear (green)", objects.appeared), ("vanish (red)", objects.vanished)):
                heading = f"{name}: where the most objects {what}"
                best = self._best[heading]
                lowest = min(count for count, _ in best.values()) if len(best) == _SHOWN else 0
                if len(boxes) <= (best[moment.stretch][0] if moment.stretch in best else lowest):
                    continue
                caption = f"{moment.name}: {len(objects.appeared)} appear and {len(objects.vanished)} vanish"
                before, after = _drawn(versions[RAW], objects), _drawn(versions[name], objects)
                best[moment.stretch] = len(boxes), Comparison(caption, before, after, heading)
                if len(best) > _SHOWN:
                    del best[min(best, key=lambda stretch: best[stretch][0])]

    def comparisons(self) -> list[Comparison]:
        entries = [entry for best in self._best.values() for entry in best.values()]
        return [comparison for _, comparison in sorted(entries, key=lambda entry: -entry[0])]


def _drawn(frame: Frame, objects: Turnover) -> bytes:
    image = Image.fromarray(frame)
    draw = ImageDraw.Draw(image)
    for colour, boxes in (("white", objects.kept), ("lime", objects.appeared), ("red", objects.vanished)):
        for box in boxes:
            draw.rectangle(box.edges, outline=colour, width=1 + image.width // 500)
    return thumbnail(np.asarray(image))
