"""Judging a restorer on whole held-out frames, at their own size: the detector's AP50, and the harm."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from detection import Detector, Matches
from training.harms import Restore, in_clear_weather, in_weather, on_small_things
from training.tuning.crops import in_synthetic_weather
from training.tuning.limits import Harms
from training.tuning.scenes import Scenes, deciding

#: Lamps and signs need two more runs of the restorer, so they are put into one frame in this many.
_SMALL_THINGS = 3
#: Frames of a video are near-copies, so this many in a row count as one in an interval.
_STRETCH = 30


@dataclass(frozen=True)
class Judged:
    matches: Matches
    harms: Harms

    @property
    def ap50(self) -> float:
        """In points."""
        return 100 * self.matches.ap50()


class HeldOut:
    def __init__(self, scenes: Scenes, detector: Detector) -> None:
        self.detector, self.scored = detector, deciding(scenes.held_out)
        self.labels = scenes.labels
        self.clear = [scene for scene in scenes.held_out if scene.is_clear]
        self.truth = [[box for box in scene.boxes if box.label in scenes.labels] for scene in self.scored]
        self.is_synthetic = self.scored[0].is_clear

    @property
    def groups(self) -> list[Hashable]:
        """Frames that are not independent share a group."""
        groups: list[Hashable] = []
        for scene in self.scored:
            file, _, number = scene.source.name(scene.index).rpartition("#")
            place = (file, int(number) // _STRETCH) if file and number.isdecimal() else scene.index
            groups.append((scene.source.path, place))
        return groups

    def judge(self, restore: Restore, title: str, with_harms: bool = True) -> Judged:
        found, harms = [], defaultdict(list)
        cases = [(scene, True) for scene in self.scored] + [(scene, False) for scene in self.clear if with_harms]
        for number, (scene, has_weather) in enumerate(tqdm(cases, title, unit="frame", leave=False)):
            frame = scene.read().frame
            if has_weather and scene.is_clear:
                frame = in_synthetic_weather(frame, number, np.random.default_rng(number))[0]
            restored = restore(frame)
            if has_weather:
                found.append(self.detector(restored))
            if with_harms:
                findings = (in_weather if has_weather else in_clear_weather)(frame, restored)
                if number % _SMALL_THINGS == 0:
                    findings |= on_small_things(frame, restore)
                for measure, finding in findings.items():
                    harms[measure].append(finding.value)
        return Judged(Matches(self.truth, found), dict(harms))
