"""MCAP files of ROS 2."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from rosbags.rosbag2 import ReaderError
from rosbags.rosbag2.storage_mcap import McapReader, decompress, read_exact, read_string

from runtime.media.recordings.storage import Block, Message, Storage, blocks_of

MAGIC = b"\x89MCAP0\r\n"
_FOOTER, _SCHEMA, _CHANNEL, _MESSAGE, _CHUNK, _DATA_END = 2, 3, 4, 5, 6, 15
_HEAD, _MESSAGE_HEAD, _CHUNK_HEAD = struct.Struct("<BQ"), struct.Struct("<HIQQ"), struct.Struct("<QQQI")


class Mcap(Storage):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        reader = McapReader(path)
        with path.open("rb") as file:
            file.seek(-len(MAGIC), 2)
            self.is_cut_short = file.read() != MAGIC
        if not self.is_cut_short:
            reader.open()
            chunks = sorted(reader.chunks, key=lambda chunk: chunk.chunk_start_offset)
            self.blocks = [
                Block(x.chunk_start_offset, x.chunk_start_offset + x.chunk_length, x.channel_count) for x in chunks
            ]
            self.is_compressed = any(x.compression for x in chunks)
            self.connections = {x.id: x for x in reader.connections}
            is_indexed = sum(sum(x.counts.values()) for x in self.blocks) == reader.metadata.message_count
            reader.close()
            if is_indexed:
                return
        # rosbags reads only whole files. It is given the schemas and channels that a pass finds, as their summary.
        definitions = BytesIO()
        self.blocks = list(blocks_of(self._scan(definitions)))
        reader.bio, reader.data_end = BytesIO(definitions.getvalue() + bytes([_FOOTER])), 0
        reader.read_index()
        self.connections = {x.id: x for x in reader.connections}

    def messages(self, block: Block) -> Iterator[Message]:
        with self.path.open("rb") as file:
            yield from (
                _message(x) for _, _, kind, x in self._records(file, block.start, block.end) if kind == _MESSAGE
            )

    def _scan(self, definitions: BytesIO) -> Iterator[tuple[int, int, Message]]:
        with self.path.open("rb") as file, suppress(*[ReaderError] * self.is_cut_short):
            for start, end, kind, content in self._records(file, len(MAGIC), self.path.stat().st_size):
                if kind == _MESSAGE:
                    yield start, end, _message(content)
                elif kind in (_SCHEMA, _CHANNEL):
                    definitions.write(_HEAD.pack(kind, len(content)) + content)
                elif kind in (_DATA_END, 0):  # A power cut can leave zeros.
                    return

    def _records(self, file: BinaryIO, start: int, limit: int) -> Iterator[tuple[int, int, int, bytes]]:
        """Each with its place, which is its chunk's if that is compressed; its kind; and its content."""
        while (start := file.seek(start)) < limit:
            kind, length = _HEAD.unpack(read_exact(file, _HEAD.size))
            end = file.tell() + length
            if kind == _CHUNK:
                *_, size, checksum = _CHUNK_HEAD.unpack(read_exact(file, _CHUNK_HEAD.size))
                compression, _ = read_string(file), read_exact(file, 8)
                if not compression:
                    start = file.tell()
                    continue
            if end > limit:
                raise ReaderError(f"the record at byte {start:,} is cut short")
            content = read_exact(file, end - file.tell())
            if kind == _CHUNK:
                self.is_compressed, inner = True, BytesIO(decompress(content, compression, size, checksum))
                yield from ((start, end, *record[2:]) for record in self._records(inner, 0, size))
            else:
                yield start, end, kind, content
            start = end


def _message(content: bytes) -> Message:
    channel, _, time, _ = _MESSAGE_HEAD.unpack_from(content)
    return Message(channel, time, content[_MESSAGE_HEAD.size :])
