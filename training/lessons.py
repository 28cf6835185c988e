"""What a student learns from: whole frames, each with the teacher's result. They are made once, and kept."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from torch import nn
from tqdm import tqdm

from export.parity.reference import explained
from networks import restore_frame
from runtime.bundle.parity import psnr
from runtime.errors import ModelError
from runtime.frames import Frame, Size
from runtime.media.images import read_image, write_image
from runtime.media.pairs import Pair, PairedFolder
from training.data import Scene
from training.processes import Process
from training.samples import vary_colours
from weather import add_weather

TO_THE_TEACHER = "against the teacher"


@dataclass(frozen=True)
class Lesson:
    scene: Scene
    #: The synthetic weather that is put on the scene, if any.
    kind: str | None
    #: Begins its file names, and seeds its weather.
    number: int
    folder: Path

    @property
    def files(self) -> Pair:
        return Pair(*(self.folder / f"{self.number:06}-{role}.png" for role in ("frame", "teacher")))

    def frame_and_truth(self, size: Size | None) -> tuple[Frame, Frame | None]:
        def fitted(frame: Frame) -> Frame:
            return np.asarray(Image.fromarray(frame).resize(size, Image.Resampling.BICUBIC)) if size else frame

        item, rng = self.scene.read(), np.random.default_rng(self.number)
        if self.kind is None:
            return fitted(item.frame), None if item.clean is None else fitted(item.clean)
        clean = vary_colours(fitted(item.frame if item.clean is None else item.clean), rng)
        return add_weather(clean, self.kind, rng), clean


def plan_lessons(scenes: Sequence[Scene], kinds: Sequence[str], folder: Path) -> list[Lesson]:
    """Each scene as it is, and under each of these weathers."""
    pairs = ((scene, kind) for scene in scenes for kind in (None, *kinds))
    return [Lesson(scene, kind, number, folder) for number, (scene, kind) in enumerate(pairs)]


def write_lessons(teacher: nn.Module, lessons: Sequence[Lesson], size: Size | None, process: Process) -> None:
    """Runs the teacher on this process's share of the lessons that are not yet written, resized to any `size`."""
    own = [lesson for lesson in lessons[process.rank :: process.count] if not lesson.files.clean.exists()]
    for lesson in tqdm(own, "The teacher's results", unit="frame", disable=not (own and process.leads)):
        frame, _ = lesson.frame_and_truth(size)
        with explained(frame):
            result = restore_frame(teacher, frame)
        if result.shape != frame.shape:
            raise ModelError(f"the teacher turns {Size.of(frame)} into {Size.of(result)}; a student keeps the size")
        lesson.folder.mkdir(parents=True, exist_ok=True)
        write_image(lesson.files.degraded, frame)
        write_image(lesson.files.clean, result)
    process.wait_for_all()


def as_scenes(lessons: Sequence[Lesson]) -> list[Scene]:
    """The lessons as training scenes, with the teacher's results as their ground truth."""
    source = PairedFolder(lessons[0].folder, [lesson.files for lesson in lessons])
    return [Scene(source, index) for index in range(len(source))]


def _truth_title(lesson: Lesson) -> str:
    return f"against the frame under synthetic {lesson.kind}" if lesson.kind else "against the ground truth"


def with_targets(lessons: Sequence[Lesson], size: Size | None) -> Iterator[tuple[str, Frame, Frame]]:
    """Each frame with the teacher's result, and again with its ground truth if it has any."""
    for lesson in lessons:
        frame, truth = lesson.frame_and_truth(size)
        yield TO_THE_TEACHER, frame, read_image(lesson.files.clean)
        if truth is not None:
            yield _truth_title(lesson), frame, truth


def teachers_scores(lessons: Sequence[Lesson], size: Size | None) -> dict[str, float]:
    found: dict[str, list[float]] = {}
    for lesson in lessons:
        _, truth = lesson.frame_and_truth(size)
        if truth is not None:
            found.setdefault(_truth_title(lesson), []).append(psnr(read_image(lesson.files.clean), truth))
    return {title: float(np.mean(values)) for title, values in found.items()}
