"""What is done to a frame before the detector sees it: nothing, CLAHE, a model, or a bundle as it ships."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

from benchmarks.detecting.footage import Moment
from benchmarks.scoring.restorers import plain_restorers
from benchmarks.subjects.subject import Subject
from detection import clahe
from runtime.errors import BundleError, is_installed
from runtime.frames import Frame, Size, resize
from runtime.media.interface import SourceFrame
from runtime.media.pictures import PictureRestorer, PictureTrack, Settings
from runtime.restorer import Restorer

RAW, CLAHE, CLEAR = "No restoration", "CLAHE", "Clear frames"


class Treatment:
    #: Whether it keeps something from frame to frame, and so must see those that are not scored.
    has_memory = False

    def __init__(self, change: Callable[[Frame], Frame], runs_on: str | None = None) -> None:
        self._change, self.runs_on = change, runs_on
        self._calls, self._seconds = 0, 0.0

    def __call__(self, moment: Moment, item: SourceFrame) -> Frame:
        start = time.perf_counter()
        result = self._treat(moment, item)
        if self._calls:  # The first call warms up.
            self._seconds += time.perf_counter() - start
        self._calls += 1
        return resize(result, *Size.of(item.frame))

    @property
    def milliseconds(self) -> float | None:
        """The mean for a frame, so that carried frames count."""
        return round(1000 * self._seconds / (self._calls - 1), 1) if self._calls > 1 else None

    def _treat(self, moment: Moment, item: SourceFrame) -> Frame:
        return self._change(item.frame)


class _Shipped(Treatment):
    """A bundle, as `runtime.restore` runs it: with a track for each camera, in the camera's own pixel format."""

    def __init__(self, restorer: Restorer, settings: Settings) -> None:
        self._pictures = PictureRestorer(restorer, settings)
        self._tracks: dict[tuple[str, str], PictureTrack] = {}
        options = self._pictures.options
        self.has_memory = options.keeps_field
        runs_on = f"{restorer.backend}, {restorer.precision.upper()}"
        if self.has_memory:
            runs_on += f", every {options.every}, smooth {options.smooth:g} s"
        super().__init__(self._pictures, runs_on)

    def _treat(self, moment: Moment, item: SourceFrame) -> Frame:
        if moment.camera is None:
            return self._pictures(item.frame)
        if moment.camera not in self._tracks:
            self._tracks[moment.camera] = self._pictures.track(moment.camera[1])
        pixel_format, pixels = item.raw or ("rgb", item.frame)
        with self._tracks[moment.camera].turn(moment.seconds) as turn:
            return turn(pixels, pixel_format)


def open_treatments(subjects: Sequence[Subject], settings: Settings) -> dict[str, Treatment]:
    """By name. No restoration and CLAHE always come first."""
    if (settings.smooth or settings.every > 1) and not any(subject.bundle for subject in subjects):
        raise BundleError("--every and --smooth need a bundle; build one with python -m export.build_engine")
    treatments = {
        RAW: Treatment(lambda frame: frame),
        CLAHE: Treatment(clahe, "OpenCV" if is_installed("cv2") else "NumPy; OpenCV's is far faster"),
    }
    for subject in subjects:
        name = f"./{subject.label}" if subject.label in (RAW, CLAHE, CLEAR) else subject.label
        if subject.bundle:
            treatments[name] = _Shipped(Restorer(subject.bundle.path), settings)
        else:
            treatments[name] = Treatment(plain_restorers([subject])[subject.label], "PyTorch")
    return treatments
