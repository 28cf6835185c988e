"""The restore command's time, and that of each of its stages alone."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import av

from benchmarks.report.machine import CORES
from benchmarks.report.table import Table
from benchmarks.subjects.subject import Subject
from calibration.frames import spread
from export.code_hash import ROOT
from runtime.fit import restore_picture
from runtime.frames import Size, resize
from runtime.media.images import write_image
from runtime.media.interface import FrameSource, read_one
from runtime.media.png import PngWriter
from runtime.media.sources import open_frames
from runtime.media.video_colours import like
from runtime.media.video_writer import VideoWriter
from runtime.restorer import Restorer

_NOTE = (
    f"Seconds, on {CORES} cores. Each stage is timed alone on the first frames, and scaled. The bound is the slowest "
    "stage, or the stages' processor time shared among the cores if that is longer. The command's start-up is that of "
    "repeating it, when it has nothing to do, and is left out of the ratio."
)
_SAMPLE_PIXELS = 40_000_000


def stages_table(subject: Subject, video: FrameSource, files: int, folder: Path) -> Table:
    """A row for each size of a bundle: on the video if that has the size, and else on JPEG files made from it."""
    assert subject.bundle is not None
    rows = []
    for size in subject.sizes(None):
        if size == Size.of(read_one(video, 0).frame):
            source, title = video.path, f"{len(video)} frames of video"
        else:
            count = max(1, files // 10) if size.width * size.height >= 1280 * 720 else files
            source, title = _jpegs(video, size, count, folder / str(size)), f"{count} JPEG files"
        figures = _time_command(subject.bundle.path, source, Path(tempfile.mkdtemp(dir=folder)))
        rows.append({"input": f"{title}, {size}", **figures})
    return Table(f"Restoring files with {subject.label}", _NOTE, rows)


def _jpegs(video: FrameSource, size: Size, count: int, folder: Path) -> Path:
    if not folder.exists():
        folder.mkdir()
        pictures = [resize(item.frame, *size) for item in video.read(spread(len(video), 20))]
        for number in range(count):
            write_image(folder / f"{number:05}.jpg", pictures[number % len(pictures)])
    return folder


def _encode_images(pictures: list[Any], folder: Path) -> None:
    for number, picture in enumerate(pictures):
        with (folder / f"{number}.png").open("wb") as file, closing(PngWriter(file, picture, {}, 1)) as png:
            png.write(picture)


def _encode_video(source: Path, pictures: list[Any], target: Path) -> Callable[[], None]:
    """Decodes the source now, and returns the step to be timed."""
    container = av.open(str(source.resolve()))
    frames = [frame for frame, _ in zip(container.decode(video=0), pictures, strict=False)]

    def encode() -> None:
        with container:
            index = container.streams.video[0].index
            writer = VideoWriter(target, container, {index: (frames[0], like(frames[0], pictures[0]))}, {})
            for frame, picture in zip(frames, pictures, strict=True):
                writer.write(index, frame, like(frame, picture))
            writer.close()

    return encode


def _time_command(bundle: Path, source: Path, out: Path) -> dict[str, float]:
    frames, seconds, processor_seconds = open_frames(source), {}, 0.0
    size = Size.of(next(frames.read([0])).frame)
    count = min(len(frames), max(2, _SAMPLE_PIXELS // (size.width * size.height)))

    def timed(stage: str, step: Callable[[], Any], scale: float = len(frames) / count) -> Any:
        nonlocal processor_seconds
        start, used = time.perf_counter(), time.process_time()
        result = step()
        seconds[stage] = scale * (time.perf_counter() - start)
        processor_seconds += scale * (time.process_time() - used)
        return result

    alone = out / "alone"
    alone.mkdir()
    pictures = timed("decode", lambda: [item.frame for item in frames.read(range(count))])
    with Restorer(bundle) as restorer:
        results = timed("restore", lambda: [restore_picture(restorer, picture) for picture in pictures])
    if source.is_dir():
        timed("encode", lambda: _encode_images(results, alone))
    else:
        timed("encode", _encode_video(source, results, alone / "a.mp4"))
    slowest = max(seconds.values())
    bound = max(slowest, processor_seconds / CORES)
    command = [sys.executable, "-m", "runtime.restore", bundle.resolve(), source.resolve(), "--out", out / "whole"]
    for stage in ("command", "start_up"):
        timed(stage, lambda: subprocess.run(list(map(str, command)), check=True, capture_output=True, cwd=ROOT), 1)
    own = seconds["command"] - seconds["start_up"]
    figures = {**seconds, "bound": bound, "times_slowest_stage": own / slowest, "times_bound": own / bound}
    return {name: round(value, 2) for name, value in figures.items()}
