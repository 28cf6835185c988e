"""Restoring files, folders and videos into a folder."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from runtime.camera import Camera
from runtime.errors import FairweatherError, FrameError
from runtime.fit import Fit, restore_picture
from runtime.frames import Frame, enlarge
from runtime.media.images import IMAGE_SUFFIXES, list_files
from runtime.media.sources import VIDEO_SUFFIXES, open_file
from runtime.restorer import Restorer


@dataclass(frozen=True)
class Task:
    source: Path
    target: Path


def plan_tasks(inputs: Sequence[Path], out: Path) -> list[Task]:
    """Names each result. It keeps its input's stem and subfolder, and overwrites no other result, and no input."""
    places: dict[Path, tuple[Path, Path]] = {}
    for given in inputs:
        if not given.exists():
            raise FrameError(f"{given} does not exist")
        folder = given if given.is_dir() else given.parent
        for path in list_files(given, IMAGE_SUFFIXES | set(VIDEO_SUFFIXES)) if given.is_dir() else [given]:
            if _is_within(out, folder) and _is_within(path, out):
                raise FrameError(f"{out} holds the input {path}, which a result could overwrite; choose another --out")
            places.setdefault(path.absolute(), (path, path.relative_to(folder)))

    def target_for(place: Path) -> Path:
        return out / place.with_suffix(VIDEO_SUFFIXES.get(place.suffix.lower(), ".png"))

    def key(path: Path) -> str:
        return str(path.resolve()).lower()  # In lower case, since some file systems ignore case.

    wanted = Counter(key(target_for(place)) for _, place in places.values())
    taken, tasks = {key(source) for source in places}, []
    for source, place in places.values():
        target = target_for(place)
        # a.jpg beside a.png gives a-jpg.png and a-png.png; the same name from two folders is numbered.
        stem = target.stem if wanted[key(target)] == 1 else f"{target.stem}-{place.suffix[1:]}"
        number, candidate = 1, target.with_stem(stem)
        while key(candidate) in taken or (candidate != target and key(candidate) in wanted):
            candidate = target.with_stem(f"{stem}-{(number := number + 1)}")
        taken.add(key(candidate))
        tasks.append(Task(source, candidate))
    return tasks


def _is_within(path: Path, folder: Path) -> bool:
    return path.resolve().is_relative_to(folder.resolve())


def restore_files(
    camera: Restorer | Camera, tasks: Sequence[Task], fit: Fit | None, compare: bool = False
) -> list[str]:
    """Does every task that can be done, and returns a sentence for each that could not."""

    def restore(picture: Frame) -> Frame:
        restored = restore_picture(camera, picture, fit)
        return np.hstack([enlarge(picture, camera.scale), restored]) if compare else restored

    faults = []
    for task in tqdm(tasks, desc="Restoring", unit="file"):
        try:
            task.target.parent.mkdir(parents=True, exist_ok=True)
            open_file(task.source, task.source.suffix.lower() in VIDEO_SUFFIXES).rewrite(task.target, restore)
        except FairweatherError as error:
            faults.append(str(error) if str(error).startswith(str(task.source)) else f"{task.source}: {error}")
    return faults
