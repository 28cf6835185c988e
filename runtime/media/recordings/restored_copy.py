"""A copy of a recording's file, with the restored pictures added on sibling topics."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from tqdm import tqdm

from runtime.errors import FairweatherError, FrameError
from runtime.frames import Frame
from runtime.media.interface import Incomplete, explained
from runtime.media.overlap import overlapped
from runtime.media.recordings.opening import ChosenPictures, picture_in
from runtime.media.recordings.storage import Message
from runtime.media.recordings.writers import writer_like
from runtime.ros_images import restored_topic

#: So many messages of other topics, or bytes of them, go along with a picture.
_MOST_OTHERS, _MOST_BYTES = 64, 1 << 22
_FIRST_FRAMES = 10


def write_restored_copy(path: Path, topics: Sequence[str], target: Path, change: Callable[[Frame], Frame]) -> None:
    """A picture that cannot be restored stops it only if none of the first can: the other messages are wanted."""
    pictures = ChosenPictures(path, topics)
    storage, chosen, first = pictures.storage, pictures.topics, 1 + max(pictures.storage.connections, default=0)
    names = {connection.topic for connection in storage.connections.values()}
    if taken := [name for name in map(restored_topic, topics) if name in names]:
        raise FrameError(f"it has {taken[0]} already; restore the recording that it was made from")
    siblings = {first + x: storage.connections[x]._replace(topic=restored_topic(y)) for x, y in chosen.items()}
    frames, failures, fault = 0, 0, ""

    def restored(messages: list[Message]) -> tuple[list[Message], Message | FairweatherError | None]:
        if (last := messages[-1]).connection not in chosen:
            return messages, None
        try:
            with explained("it"):
                frame, in_colour = (picture := picture_in(storage, last)).decode()
            return messages, Message(first + last.connection, last.time, picture.with_frame(change(frame), in_colour))
        except FairweatherError as error:
            return messages, error

    stop: BaseException | None = None
    with (
        tqdm(desc=path.name, total=pictures.blocks.frames, unit="frame", leave=False) as progress,
        closing(overlapped(restored, _runs(pictures))) as runs,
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
                    place = f"{chosen[messages[-1].connection]} at {messages[-1].time / 1e9:.3f} s"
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


def _runs(pictures: ChosenPictures) -> Iterator[list[Message]]:
    """Every message, in lists that have a chosen picture at their end or none."""
    run, size = list[Message](), 0
    try:
        with explained("the rest"):
            for message in (x for block in pictures.storage.blocks for x in pictures.storage.messages(block)):
                run.append(message)
                size += len(message.data)
                if message.connection in pictures.topics or len(run) > _MOST_OTHERS or size > _MOST_BYTES:
                    yield run
                    run, size = [], 0
    except FrameError:
        yield from [run] * bool(run)
        raise
    yield from [run] * bool(run)
