"""One file of a recording: its pictures as frames, and a copy of it with the restored ones added."""

from __future__ import annotations

import bisect
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from itertools import accumulate, groupby
from pathlib import Path

from tqdm import tqdm

from runtime.errors import FairweatherError, FrameError
from runtime.frames import Frame
from runtime.media.interface import Incomplete, SourceFrame, explained
from runtime.media.overlap import overlapped
from runtime.media.recordings import mcap, ros1, sqlite
from runtime.media.recordings.pictures import COMPRESSED, RAW, Picture
from runtime.media.recordings.storage import Message, Storage
from runtime.media.recordings.writers import writer_like
from runtime.ros_images import restored_topic

logger = logging.getLogger("fairweather.runtime")

_KINDS = {mcap.MAGIC: mcap.Mcap, ros1.MAGIC: ros1.Ros1Bag, sqlite.MAGIC: sqlite.Sqlite}
#: So many messages of other topics go along with a picture.
_MOST_OTHERS = 64
_FIRST_FRAMES = 10


def open_storage(path: Path) -> Storage:
    with explained(path), path.open("rb") as file:
        head = file.read(16)
        if (kind := next((kind for magic, kind in _KINDS.items() if head.startswith(magic)), None)) is None:
            advice = "; decompress it with `ros2 bag convert`" if path.suffix == ".zstd" else ""
            raise FrameError(f"it is no MCAP, SQLite or ROS 1 recording{advice}")
        return kind(path)


def picture_connections(storage: Storage) -> dict[int, str]:
    return {number: x.topic for number, x in storage.connections.items() if x.msgtype in (RAW, COMPRESSED)}


def picture_in(storage: Storage, message: Message) -> Picture:
    return Picture(message.data, storage.connections[message.connection].msgtype, storage.is_ros1)


class RecordingFile:
    def __init__(self, path: Path, topics: Sequence[str]) -> None:
        self.path, self.topics, self.result_suffix = path, tuple(topics), path.suffix

    def __len__(self) -> int:
        return self._starts[-1]

    def name(self, index: int) -> str:
        return f"{self.path.name}#{index}"

    def read(self, indices: Sequence[int]) -> Iterator[SourceFrame]:
        for number, group in groupby(indices, lambda index: bisect.bisect_right(self._starts, index) - 1):
            with explained(self.path):
                block = self._storage.messages(self._storage.blocks[number])
                pictures = enumerate((x for x in block if x.connection in self._chosen), self._starts[number])
                for wanted in group:
                    message = next(message for index, message in pictures if index == wanted)
                    yield SourceFrame(self.name(wanted), picture_in(self._storage, message).decode()[0])

    def rewrite(self, target: Path, change: Callable[[Frame], Frame]) -> None:
        # On a twin, so that a run over many files keeps no index of those that it has done.
        RecordingFile(self.path, self.topics)._rewrite(target, change)

    def _rewrite(self, target: Path, change: Callable[[Frame], Frame]) -> None:
        """A picture that cannot be restored stops it only if none of the first can: the other messages are wanted."""
        storage, first = self._storage, 1 + max(self._storage.connections, default=0)
        names = {connection.topic for connection in storage.connections.values()}
        if taken := [name for name in map(restored_topic, self.topics) if name in names]:
            raise FrameError(f"it has {taken[0]} already; restore the recording that it was made from")
        siblings = {
            first + x: storage.connections[x]._replace(topic=restored_topic(y)) for x, y in self._chosen.items()
        }
        frames, failures, fault = 0, 0, ""

        def restored(messages: list[Message]) -> tuple[list[Message], Message | FairweatherError | None]:
            if (last := messages[-1]).connection not in self._chosen:
                return messages, None
            try:
                with explained("it"):
                    frame, in_colour = (picture := picture_in(storage, last)).decode()
                return messages, Message(
                    first + last.connection, last.time, picture.with_frame(change(frame), in_colour)
                )
            except FairweatherError as error:
                return messages, error

        stop: BaseException | None = None
        with (
            tqdm(desc=self.path.name, total=len(self), unit="frame", leave=False) as progress,
            closing(overlapped(restored, self._runs())) as runs,
            writer_like(storage, target, storage.connections | siblings) as write,
        ):
            try:
                for messages, result in runs:
                    for message in messages:
                        write(message)
                    if isinstance(result, Message):
                        write(result)
                        frames += 1
                    elif result is not None:
                        place = f"{self._chosen[messages[-1].connection]} at {messages[-1].time / 1e9:.3f} s"
                        failures, fault = failures + 1, fault or f"{place}: {result}"
                        if failures == _FIRST_FRAMES and not frames:
                            break
                    progress.update(result is not None)
            except (FairweatherError, KeyboardInterrupt) as error:
                stop = error
        if not frames and (stop or fault):
            raise stop or FrameError(fault)
        reasons = [f"{failures} frames could not be restored, the first on {fault}"] * bool(failures)
        if stop or storage.is_cut_short:
            why = "it was interrupted" if isinstance(stop, KeyboardInterrupt) else stop or "the file is cut short"
            reasons.append(f"it stopped after {frames} frames: {why}")
        if reasons:
            raise Incomplete("; ".join(reasons), frames) from stop

    @cached_property
    def _storage(self) -> Storage:
        if (storage := open_storage(self.path)).is_cut_short:
            logger.warning(f"{self.path} is cut short; it is read as far as it goes")
        return storage

    @cached_property
    def _chosen(self) -> dict[int, str]:
        return {number: topic for number, topic in picture_connections(self._storage).items() if topic in self.topics}

    @cached_property
    def _starts(self) -> list[int]:
        """The index of each block's first frame."""
        return [0, *accumulate(sum(block.counts.get(x, 0) for x in self._chosen) for block in self._storage.blocks)]

    def _runs(self) -> Iterator[list[Message]]:
        """Every message, in lists that have a chosen picture at their end or none."""
        run, size = list[Message](), 0
        try:
            with explained("the rest"):
                for message in (x for block in self._storage.blocks for x in self._storage.messages(block)):
                    run.append(message)
                    size += len(message.data)
                    if message.connection in self._chosen or len(run) > _MOST_OTHERS or size > 1 << 22:
                        yield run
                        run, size = [], 0
        except FrameError:
            yield from [run] * bool(run)
            raise
        yield from [run] * bool(run)
