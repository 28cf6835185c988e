"""What calibration, restoring, training and the benchmarks ask of a source of frames."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from tqdm import tqdm

from runtime.bundle.formats import InputFormat
from runtime.errors import FrameError, printable
from runtime.frames import Frame, Picture


@dataclass(frozen=True)
class SourceFrame:
    name: str
    #: Upright RGB.
    frame: Frame
    #: Its ground truth, where the source has any.
    clean: Frame | None = None
    #: The pixel format and the pixels that the camera gave, where a recording has them.
    raw: tuple[InputFormat, Frame] | None = None


class Turn(Protocol):
    """One frame of a track. Any thread may use it, in a `with` block, whose end lets later frames go on."""

    @property
    def status(self) -> str:
        """After the call: "restored" or "carried"."""

    @property
    def change(self) -> float | None:
        """After the call: how much the network changed the frame, in levels, if it saw it."""

    def __call__(self, pixels: Picture, pixel_format: InputFormat = "rgb", /) -> Picture: ...

    def __enter__(self) -> Turn: ...

    def __exit__(self, *_: object) -> None: ...


class Track(Protocol):
    """One camera's frames in one file."""

    def turn(self, seconds: float) -> Turn:
        """For the next frame. Turns must be entered in the order that they were taken in, and none left out."""


class Change(Protocol):
    """Restores a picture, and gives RGB of the same depth. Several threads may call it at once."""

    def __call__(self, pixels: Picture, pixel_format: InputFormat = "rgb", /) -> Picture: ...

    def track(self, name: str) -> Track:
        """`name` is the camera's topic, or empty in a video file."""


class Incomplete(FrameError):
    """A rewrite that lacks something, and kept what it had. If it stopped early, its cause says why."""

    def __init__(self, message: str, frames: int) -> None:
        super().__init__(message)
        self.frames = frames


class FrameSource(Protocol):
    path: Path
    #: Those that are taken from recordings. Other sources have none.
    topics: tuple[str, ...]

    def __len__(self) -> int: ...

    def name(self, index: int) -> str:
        """A frame's name within the source."""

    def read(self, indices: Sequence[int]) -> Iterator[SourceFrame]:
        """The frames at these ascending indices, one at a time."""


class MediaFile(FrameSource, Protocol):
    """A source that is one file, and can be written again with other frames."""

    @property
    def result_suffix(self) -> str:
        """Of the kind of file that it is written as."""

    def rewrite(self, target: Path, change: Change) -> list[str]:
        """Writes `target` with each frame changed, and all else kept. Returns a sentence for each thing that is not.

        `Incomplete` says that `target` holds only a part of the result.
        """


def read_one(source: FrameSource, index: int) -> SourceFrame:
    (item,) = source.read([index])
    return item


def progress_through(path: Path, frames: int | None, items: Iterable[Any] | None = None) -> tqdm[Any]:
    return tqdm(items, printable(path.name), frames or None, unit="frame", leave=False)


@contextmanager
def explained(what: object, how: str = "") -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # The decoders of damaged files raise errors of many kinds.
        raise FrameError(f"{what} cannot be read{how}: {str(error) or type(error).__name__}") from error
