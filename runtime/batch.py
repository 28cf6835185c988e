"""Restoring files, folders and videos into a folder."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from runtime.errors import FairweatherError, FrameError
from runtime.fit import Fit, restore_picture
from runtime.images import IMAGE_SUFFIXES, Frame, enlarge, list_files, read_image, write_image
from runtime.restorer import Camera

#: Each kind of video that is read, and the kind that it is written as: not all hold H.264 with timestamps.
_VIDEOS = {".m4v": ".mp4", ".mov": ".mov", ".mp4": ".mp4", **dict.fromkeys((".avi", ".mkv", ".ts", ".webm"), ".mkv")}


@dataclass(frozen=True)
class Task:
    source: Path
    target: Path


def plan_tasks(inputs: Sequence[Path], out: Path) -> list[Task]:
    """An image keeps its stem and its subfolder, and becomes a PNG. No result overwrites another, or an input."""
    places: dict[Path, tuple[Path, Path]] = {}
    for given in inputs:
        if not given.exists():
            raise FrameError(f"{given} does not exist")
        folder = given if given.is_dir() else given.parent
        for path in list_files(given, IMAGE_SUFFIXES | set(_VIDEOS)) if given.is_dir() else [given]:
            if _is_within(out, folder) and _is_within(path, out):
                raise FrameError(f"{out} holds the input {path}, which a result could overwrite; choose another --out")
            places.setdefault(path.absolute(), (path, path.relative_to(folder)))

    def target_for(place: Path) -> Path:
        return out / place.with_suffix(_VIDEOS.get(place.suffix.lower(), ".png"))

    def key(path: Path) -> str:
        return str(path.resolve()).lower()  # Some file systems ignore case.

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


def restore_files(camera: Camera, tasks: Sequence[Task], fit: Fit | None, compare: bool = False) -> list[str]:
    """Does every task that can be done, and returns a sentence for each that could not."""

    def restore(picture: Frame) -> Frame:
        restored = restore_picture(camera, picture, fit)
        return np.hstack([enlarge(picture, camera.scale), restored]) if compare else restored

    faults = []
    for task in tqdm(tasks, desc="Restoring", unit="file"):
        try:
            task.target.parent.mkdir(parents=True, exist_ok=True)
            if task.target.suffix == ".png":
                write_image(task.target, restore(read_image(task.source)))
            else:
                from runtime.video import restore_video

                restore_video(task.source, task.target, restore)
        except FairweatherError as error:
            faults.append(str(error) if str(error).startswith(str(task.source)) else f"{task.source}: {error}")
    return faults
