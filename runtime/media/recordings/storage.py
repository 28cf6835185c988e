"""A recording's file as blocks of messages, each of which can be read by itself."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from rosbags.interfaces import Connection

_BLOCK_BYTES = 1 << 20


class Message(NamedTuple):
    connection: int
    time: int
    data: bytes


class Block(NamedTuple):
    start: int
    end: int
    #: Its number of messages on each connection.
    counts: Mapping[int, int]


class Storage:
    """It keeps no file open, and nothing for each message."""

    is_ros1 = False

    def __init__(self, path: Path) -> None:
        self.path, self.is_cut_short, self.is_compressed = path, False, False
        self.connections: dict[int, Connection] = {}
        self.blocks: list[Block] = []

    def messages(self, block: Block) -> Iterator[Message]:
        raise NotImplementedError


def blocks_of(messages: Iterable[tuple[int, int, Message]]) -> Iterator[Block]:
    """For a file that has no index. Each message comes with the bytes that hold it, which those of a chunk share."""
    first, last, counts = 0, 0, Counter[int]()
    for start, end, message in messages:
        if counts and start >= last > first + _BLOCK_BYTES:
            yield Block(first, last, counts)
            counts = Counter()
        first, last = first if counts else start, end
        counts[message.connection] += 1
    if counts:
        yield Block(first, last, counts)
