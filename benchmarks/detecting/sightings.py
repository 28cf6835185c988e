"""One pass over the frames, which keeps what the detector sees after each treatment and none of the pixels."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field

from tqdm import tqdm

from benchmarks.detecting.footage import Moment
from benchmarks.detecting.gallery import Gallery
from benchmarks.detecting.treatments import CLEAR, Treatment
from benchmarks.report.results import Results
from detection import Box, Detector, Labels
from detection.labels import Unlabelled
from runtime.frames import Frame, Size


@dataclass
class Sightings:
    """Each list has an entry for each frame that was scored."""

    stretches: list[Hashable] = field(default_factory=list)
    #: Empty without labels.
    truth: list[list[Box]] = field(default_factory=list)
    #: By treatment.
    found: dict[str, list[list[Box]]] = field(default_factory=lambda: defaultdict(list))


@dataclass
class Watcher:
    detector: Detector
    treatments: Mapping[str, Treatment]
    results: Results
    labels: Labels | None = None
    gallery: Gallery | None = None

    def watch(self, moments: Iterable[Moment], frames: int, most: int | None = None) -> Sightings:
        """Scores `most` of the frames, drawn at random. One that fails in any treatment is left out of all."""
        sightings = Sightings()
        chosen = set(random.Random(0).sample(range(frames), most)) if most and most < frames else None
        for index, moment in enumerate(tqdm(moments, "Detecting", frames, unit="frame", leave=False)):
            versions: dict[str, Frame] = {}
            with self.results.leaving_out(moment.name):
                truth, versions = self._treated(moment, is_scored=chosen is None or index in chosen)
            if not versions:
                continue
            found = {name: self.detector(frame) for name, frame in versions.items()}
            sightings.stretches.append(moment.stretch)
            if truth is not None:
                sightings.truth.append(truth)
            for name, boxes in found.items():
                sightings.found[name].append(boxes)
            if self.gallery:
                self.gallery.offer(moment, versions, found, truth)
        return sightings

    def _treated(self, moment: Moment, is_scored: bool) -> tuple[list[Box] | None, dict[str, Frame]]:
        """A frame's true boxes and its versions. One that is not scored has no versions."""
        with_memory = {name: x for name, x in self.treatments.items() if x.has_memory and moment.camera}
        if not is_scored and not with_memory:
            return None, {}
        item = moment.read()
        remembered = {name: treatment(moment, item) for name, treatment in with_memory.items()}
        if not is_scored:
            return None, {}
        truth = None
        if self.labels:
            try:
                truth = self.detector.classes.apply(self.labels.read(moment.name, Size.of(item.frame)))
            except Unlabelled:
                if moment.camera:  # Few drives have boxes on every frame.
                    return None, {}
                raise
        versions = {
            name: remembered[name] if name in remembered else treatment(moment, item)
            for name, treatment in self.treatments.items()
        }
        if item.clean is not None:
            versions[CLEAR] = item.clean
        return truth, versions
