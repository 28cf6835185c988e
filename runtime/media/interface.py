"""What calibration, restoring, training and the benchmarks ask of a source of frames."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from runtime.errors import FrameError
from runtime.frames import Frame


@dataclass(frozen=True)
class SourceFrame:
    name: str
    #: Upright RGB.
    frame: Frame
    #: Its ground truth, where the source has any.
    clean: Frame | None = None


class Incomplete(FrameError):
    """A rewrite that stopped early, and kept what it had. Its cause says why."""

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

    def rewrite(self, target: Path, change: Callable[[Frame], Frame]) -> None:
        """Writes `target` with each frame changed, and all else kept as far as its format allows.

        Several threads may call `change` at once. `Incomplete` says that `target` holds the first frames only.
        """


def read_one(source: FrameSource, index: int) -> SourceFrame:
    (item,) = source.read([index])
    return item


@contextmanager
def explained(what: object, how: str = "") -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # The decoders of damaged files raise errors of many kinds.
        raise FrameError(f"{what} cannot be read{how}: {error}") from error
