"""A recording's file as blocks of records, each of which can be read by itself, so that damage costs only its own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from mcap.records import Message
from tqdm import tqdm

from runtime.errors import printable

BLOCK_BYTES = 1 << 20
CUT_SHORT = "the file is cut short, or its index is damaged"


class Channel(NamedTuple):
    topic: str
    message_type: str
    #: How its messages are serialised: cdr, ros1, protobuf and so on.
    encoding: str
    definition: bytes


class MessageType(NamedTuple):
    """All that the kinds of recording store of a type."""

    name: str
    encoding: str
    definition: bytes
    #: The language of the definition: ros2msg, ros1msg or protobuf.
    definition_encoding: str
    #: The type hash of ROS 2, or the MD5 sum of ROS 1.
    digest: str


class NewChannel(NamedTuple):
    """A channel that a copy gains."""

    topic: str
    #: The number of the camera's channel that it belongs to.
    camera: int
    #: None if it has the camera's type and settings.
    own_type: MessageType | None = None


#: Takes records as they were read, and then messages for the new channels.
Write = Callable[[Sequence[Any], Sequence[tuple[NewChannel, Message]]], None]


class Block(NamedTuple):
    start: int
    end: int
    #: Its number of messages on each channel.
    counts: Mapping[int, int]


class Storage:
    """It keeps no file open, and nothing for each message."""

    #: What a block's start and end count.
    unit = "bytes"

    def __init__(self, path: Path) -> None:
        self.path = path
        self.channels: dict[int, Channel] = {}
        self.blocks: list[Block] = []
        #: What is wrong with the file outside its blocks.
        self.faults: list[str] = []

    def records(self, block: Block) -> Iterator[Any]:
        """Its messages, and whatever else a copy must hold. It notes any channel that it meets."""
        raise NotImplementedError

    def copy_to(self, target: Path, new_channels: Collection[NewChannel]) -> AbstractContextManager[Write]:
        """A file of the same kind, with these channels besides its own. It is sound once closed."""
        raise NotImplementedError

    def read(self, block: Block) -> tuple[list[Any], str | None]:
        """The records that can be trusted, and the damage if there is any."""
        found: list[Any] = []
        cause = None
        try:
            found.extend(self.records(block))
        except Exception as error:  # The decoders of damaged files raise errors of many kinds.
            cause = str(error) or type(error).__name__
        records = [x for x in found if not isinstance(x, Message) or x.channel_id in self.channels]
        if len(records) < len(found) or len(messages_in(records)) < sum(block.counts.values()):
            cause = cause or "messages are missing, or their topic's description is"
        return records, cause and f"{self.unit} {block.start:,} to {block.end:,} are damaged or cut short ({cause})"

    def message_counts(self) -> Counter[str]:
        """By topic."""
        counts = Counter[str]()
        for block in self.blocks:
            for number in block.counts.keys() & self.channels.keys():
                counts[self.channels[number].topic] += block.counts[number]
        return counts

    def _count_by_reading(self) -> None:
        """For a file whose index does not tell."""
        blocks, self.blocks = self.blocks, []
        for block in tqdm(blocks, f"Indexing {printable(self.path.name)}", delay=2, leave=False):
            records, _ = self.read(block)
            self.blocks.append(block._replace(counts=Counter(x.channel_id for x in messages_in(records))))


def messages_in(records: Sequence[Any]) -> list[Message]:
    return [record for record in records if isinstance(record, Message)]


def divide(file: BinaryIO, start: int, end: int, skip_record: Callable[[BinaryIO], bool]) -> Iterator[Block]:
    """Bytes that no index covers, as blocks with no counts. `skip_record` says whether a block ends with the record."""
    file.seek(start)
    with suppress(Exception):  # The rest is then one block, whose reading names the damage.
        while file.tell() < end:
            is_last = skip_record(file)
            if file.tell() < end and (is_last or file.tell() - start > BLOCK_BYTES):
                yield Block(start, file.tell(), {})
                start = file.tell()
    if start < end:
        yield Block(start, end, {})
