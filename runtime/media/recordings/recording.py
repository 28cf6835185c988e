"""One file of a recording as a source of frames."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from runtime.frames import Frame
from runtime.media.interface import SourceFrame, explained
from runtime.media.recordings.opening import ChosenPictures, picture_in
from runtime.media.recordings.restored_copy import write_restored_copy


class RecordingFile:
    def __init__(self, path: Path, topics: Sequence[str]) -> None:
        self.path, self.topics, self.result_suffix = path, tuple(topics), path.suffix

    def __len__(self) -> int:
        return self._pictures.blocks.frames

    def name(self, index: int) -> str:
        return f"{self.path.name}#{index}"

    def read(self, indices: Sequence[int]) -> Iterator[SourceFrame]:
        storage, chosen, blocks = self._pictures.storage, self._pictures.topics, self._pictures.blocks
        for number, group in blocks.split(indices):
            with explained(self.path):
                messages = (x for x in storage.messages(storage.blocks[number]) if x.connection in chosen)
                pictures = enumerate(messages, blocks.starts[number])
                for wanted in group:
                    message = next(message for index, message in pictures if index == wanted)
                    yield SourceFrame(self.name(wanted), picture_in(storage, message).decode()[0])

    def rewrite(self, target: Path, change: Callable[[Frame], Frame]) -> None:
        write_restored_copy(self.path, self.topics, target, change)

    @cached_property
    def _pictures(self) -> ChosenPictures:
        return ChosenPictures(self.path, self.topics)
