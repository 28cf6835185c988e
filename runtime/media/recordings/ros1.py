"""Bags of ROS 1."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from rosbags.rosbag1 import Reader, ReaderError
from rosbags.rosbag1.reader import Header, RecordType, decompressors, read_bytes, read_uint32

from runtime.media.recordings.storage import Block, Message, Storage, blocks_of

MAGIC = b"#ROSBAG V2.0\n"


class Ros1Bag(Storage):
    is_ros1 = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        # Not opened as a whole: that needs an index, and loads an entry for every message.
        self._reader = Reader(path)
        with path.open("rb") as file:
            file.seek(len(MAGIC))
            header = Header.read(file, RecordType.BAGHEADER)
            if header.get("encryptor"):
                raise ReaderError("it is encrypted")
            first = read_uint32(file) + file.tell()
            try:
                self._read_index(file, header)
            except ReaderError:
                self.is_cut_short, self.blocks = True, list(blocks_of(self._scan(file, first)))
        self._reader.bio = None

    def messages(self, block: Block) -> Iterator[Message]:
        with self.path.open("rb") as file:
            yield from (message for _, _, message in self._records(file, block.start, block.end))

    def _read_index(self, file: BinaryIO, header: Header) -> None:
        if not (index := file.seek(header.get_uint64("index_pos"))):
            raise ReaderError("it has no index")
        self._reader.bio = file
        connections = [self._reader.read_connection() for _ in range(header.get_uint32("conn_count"))]
        chunks = [self._reader.read_chunk_info() for _ in range(header.get_uint32("chunk_count"))]
        ends = [*(chunk.pos for chunk in chunks[1:]), index]
        self.connections = {x.id: x for x in connections}
        self.blocks = [Block(x.pos, end, x.connection_counts) for x, end in zip(chunks, ends, strict=False)]
        for chunk in chunks[:1]:
            file.seek(chunk.pos)
            self.is_compressed = Header.read(file, RecordType.CHUNK)["compression"] != b"none"

    def _scan(self, file: BinaryIO, first: int) -> Iterator[tuple[int, int, Message]]:
        with suppress(ReaderError):
            yield from self._records(file, first, self.path.stat().st_size)

    def _records(self, file: BinaryIO, start: int, limit: int) -> Iterator[tuple[int, int, Message]]:
        """Each message with its place, which is its chunk's if that is compressed. It notes new connections."""
        while (start := file.seek(start)) < limit:
            header, length = Header.read(file), read_uint32(file)
            kind, end = header.get_uint8("op"), file.tell() + length
            if kind == RecordType.CHUNK and header["compression"] == b"none":
                end = file.tell()
            elif end > limit or (kind == RecordType.CHUNK and not length):
                raise ReaderError(f"the record at byte {start:,} is cut short")
            elif kind == RecordType.CHUNK:
                self.is_compressed = True
                inner = decompressors[header.get_string("compression")](read_bytes(file, length))
                yield from ((start, end, message) for _, _, message in self._records(BytesIO(inner), 0, len(inner)))
            elif kind == RecordType.MSGDATA:
                yield start, end, Message(header.get_uint32("conn"), header.get_time("time"), read_bytes(file, length))
            elif kind == RecordType.CONNECTION and (number := header.get_uint32("conn")) not in self.connections:
                self._reader.bio = file
                file.seek(start)
                self.connections[number] = self._reader.read_connection()
            start = end
