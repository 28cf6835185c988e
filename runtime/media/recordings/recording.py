"""One file of a recording as a source of frames."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from runtime.errors import FrameError
from runtime.media.interface import Change, SourceFrame, explained
from runtime.media.parts import Parts
from runtime.media.recordings.cameras import Cameras, chosen_channels
from runtime.media.recordings.opening import open_storage
from runtime.media.recordings.pictures import RecordedPicture
from runtime.media.recordings.restored_copy import RestoredCopy
from runtime.media.recordings.storage import Storage, messages_in

logger = logging.getLogger("fairweather.runtime")

#: A video's decoding starts this many of its frames early, to pass a key frame. x264 makes one every 250.
_LEAD_IN = 300


class RecordingFile:
    def __init__(self, path: Path, topics: Sequence[str], has_video: bool = False) -> None:
        self.path, self.topics, self.result_suffix = path, tuple(topics), path.suffix.replace(".active", ".bag")
        self._lead_in = _LEAD_IN * len(topics) if has_video else 0
        self._warned: set[str] = set()

    def __len__(self) -> int:
        return self._contents[2].frames

    def name(self, index: int) -> str:
        return f"{self.path.name}#{index}"

    def read(self, indices: Sequence[int]) -> Iterator[SourceFrame]:
        """The next picture stands in for one that damage has cost, or that comes before a video's first key frame."""
        _, _, blocks = self._contents
        cameras, picture = Cameras(), None
        pictures: Iterator[RecordedPicture] = iter(())
        for wanted in indices:
            first_block = blocks.part_of(max(0, wanted - self._lead_in))
            with explained(self.path):
                if picture is None or first_block > blocks.part_of(picture.number):
                    cameras.note_a_gap()
                    pictures = self._pictures_from(first_block, cameras)
                if picture is None or picture.number < wanted:
                    picture = next((x for x in pictures if x.number >= wanted), picture)
                if picture is None:
                    raise FrameError(f"it has no picture from frame {wanted} on")
                yield cameras.frame(picture, self.name(wanted))

    def rewrite(self, target: Path, change: Change) -> list[str]:
        return RestoredCopy(open_storage(self.path), self.topics, change).write(target)

    @cached_property
    def _contents(self) -> tuple[Storage, dict[int, str], Parts]:
        storage = open_storage(self.path)
        for fault in storage.faults:
            self._warn(fault)
        return storage, *chosen_channels(storage, self.topics)

    def _pictures_from(self, first_block: int, cameras: Cameras) -> Iterator[RecordedPicture]:
        storage, channels, blocks = self._contents
        for number in range(first_block, len(storage.blocks)):
            if blocks.starts[number] == blocks.starts[number + 1]:
                continue
            records, damage = storage.read(storage.blocks[number])
            chosen = (message for message in messages_in(records) if message.channel_id in channels)
            for index, message in enumerate(chosen, blocks.starts[number]):
                yield from cameras.take(RecordedPicture(storage.channels[message.channel_id], message, index))
            if damage:
                self._warn(damage)
                cameras.note_a_gap()
        yield from cameras.finish()

    def _warn(self, fault: str) -> None:
        if fault not in self._warned:
            self._warned.add(fault)
            logger.warning(f"{self.path}: {fault}; the rest is read")
