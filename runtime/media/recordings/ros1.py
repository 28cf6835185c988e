"""Bags of ROS 1, record by record.

rosbags refuses one that is cut short, holds an entry for every message, and rewrites each connection's header.
"""

from __future__ import annotations

import bz2
import os
import struct
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import lz4.frame
from mcap.records import Message

from runtime.media.recordings.storage import BLOCK_BYTES, CUT_SHORT, Block, Channel, NewChannel, Storage, Write, divide

MAGIC = b"#ROSBAG V2.0\n"
_MESSAGE, _BAG_HEADER, _INDEX, _CHUNK, _CHUNK_INFO, _CONNECTION = (bytes([number]) for number in range(2, 8))
_BAG_HEADER_BYTES, _SECOND = 4096, 10**9
_DECOMPRESSORS = {b"bz2": bz2.decompress, b"lz4": lz4.frame.decompress}
Fields = dict[str, bytes]


def _number(value: bytes) -> int:
    return int.from_bytes(value, "little")


def _uint32(value: int) -> bytes:
    return value.to_bytes(4, "little")


def _time(nanoseconds: int) -> bytes:
    return struct.pack("<II", *divmod(nanoseconds, _SECOND))


def _read_sized(file: BinaryIO, end: int) -> bytes:
    length = _number(file.read(4).ljust(4, b"\xff"))
    if file.tell() + length > end:
        raise EOFError("a record is not whole")
    return file.read(length)


def _parse(header: bytes) -> Fields:
    fields, file = {}, BytesIO(header)
    while file.tell() < len(header):
        name, value = _read_sized(file, len(header)).split(b"=", 1)
        fields[name.decode()] = value
    return fields


def _pack(fields: Fields) -> bytes:
    pairs = (f"{name}=".encode() + value for name, value in fields.items())
    return b"".join(_uint32(len(pair)) + pair for pair in pairs)


def _record(data: bytes, **fields: bytes) -> bytes:
    header = _pack(fields)
    return b"".join((_uint32(len(header)), header, _uint32(len(data)), data))


def _skip_record(file: BinaryIO) -> bool:
    """It steps into a chunk that is not compressed: the last one of an unfinished bag has no length."""
    fields, length = _parse(_read_sized(file, file.tell() + BLOCK_BYTES)), _number(file.read(4))
    if fields["op"] != _CHUNK or fields["compression"] != b"none":
        file.seek(length, os.SEEK_CUR)
    return fields["op"] == _CHUNK


class Ros1Bag(Storage):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        #: Each one's topic and header, as they are stored.
        self._connections: dict[int, tuple[bytes, Fields]] = {}
        self._is_compressed, size = False, path.stat().st_size
        with path.open("rb") as file:
            file.seek(len(MAGIC))
            header, _ = _parse(_read_sized(file, size)), _read_sized(file, size)
            if header.get("encryptor"):
                raise ValueError("it is encrypted")
            first = file.tell()
            try:
                self._read_index(file, header, size)
            except (EOFError, KeyError, ValueError, OSError, struct.error):
                self.faults.append(CUT_SHORT)
                self.channels.clear()
                self.blocks = list(divide(file, first, size, _skip_record))
                self._count_by_reading()
        if self.blocks:
            self.read(self.blocks[0])  # It tells whether the bag is compressed.

    def records(self, block: Block) -> Iterator[Message]:
        with self.path.open("rb") as file:
            file.seek(block.start)
            yield from self._messages(file, block.end)

    @contextmanager
    def copy_to(self, target: Path, new_channels: Collection[NewChannel]) -> Iterator[Write]:
        connections, first_new = {x: self._connections[x] for x in self.channels}, 1 + max(self.channels, default=0)
        new_numbers = {new: number for number, new in enumerate(new_channels, first_new)}
        for new, number in new_numbers.items():
            own, topic = new.own_type, new.topic.encode()
            _, header = connections[new.camera]
            if own:
                header = {
                    "type": own.name.encode(),
                    "md5sum": own.digest.encode(),
                    "message_definition": own.definition,
                }
            connections[number] = topic, {**header, "topic": topic}

        def write(originals: Sequence[Message], added: Sequence[tuple[NewChannel, Message]]) -> None:
            for message in originals:
                writer.add(message.channel_id, message)
            for channel, message in added:
                writer.add(new_numbers[channel], message)

        with target.open("wb") as file:
            writer = _Writer(file, connections, self._is_compressed)
            yield write
            writer.finish()

    def _read_index(self, file: BinaryIO, header: Fields, size: int) -> None:
        index = file.seek(_number(header["index_pos"]) or size)
        counts = {}
        while file.tell() < size:
            fields, data = _parse(_read_sized(file, size)), _read_sized(file, size)
            if fields["op"] == _CONNECTION:
                self._note(fields, data)
            else:
                counts[_number(fields["chunk_pos"])] = dict(struct.iter_unpack("<II", data))
        starts = sorted(counts)
        is_whole = len(counts) == _number(header["chunk_count"]) and all(start < index for start in starts)
        if not is_whole or not _number(header["index_pos"]):
            raise ValueError("it has no index")
        self.blocks = [
            Block(start, end, counts[start]) for start, end in zip(starts, [*starts[1:], index], strict=False)
        ]

    def _note(self, fields: Fields, data: bytes) -> None:
        number, header = _number(fields["conn"]), _parse(data)
        if number not in self.channels:
            topic, message_type = fields["topic"].decode(), header["type"].decode()
            self.channels[number] = Channel(topic, message_type, "ros1", header.get("message_definition", b""))
            self._connections[number] = fields["topic"], header

    def _messages(self, file: BinaryIO, end: int) -> Iterator[Message]:
        while file.tell() < end:
            fields = _parse(_read_sized(file, end))
            if fields["op"] == _CHUNK and fields["compression"] == b"none":
                file.seek(4, os.SEEK_CUR)
                continue
            data = _read_sized(file, end)
            if fields["op"] == _MESSAGE:
                seconds, nanoseconds = struct.unpack("<II", fields["time"])
                time = seconds * _SECOND + nanoseconds
                yield Message(_number(fields["conn"]), time, data, time, 0)
            elif fields["op"] == _CONNECTION:
                self._note(fields, data)
            elif fields["op"] == _CHUNK:
                self._is_compressed, inner = True, _DECOMPRESSORS[fields["compression"]](data)
                yield from self._messages(BytesIO(inner), len(inner))


class _Writer:
    def __init__(self, file: BinaryIO, connections: Mapping[int, tuple[bytes, Fields]], compress: bool) -> None:
        self._file, self._compress = file, compress
        self._connections = [
            _record(_pack(header), op=_CONNECTION, conn=_uint32(number), topic=topic)
            for number, (topic, header) in connections.items()
        ]
        self._chunk = bytearray(b"".join(self._connections))
        #: The time and the place of each message in the chunk, by connection.
        self._index: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self._chunk_infos: list[bytes] = []
        self._write_header(0)

    def add(self, connection: int, message: Message) -> None:
        self._index[connection].append((message.log_time, len(self._chunk)))
        self._chunk += _record(message.data, op=_MESSAGE, conn=_uint32(connection), time=_time(message.log_time))
        if len(self._chunk) > BLOCK_BYTES:
            self._write_chunk()

    def finish(self) -> None:
        if self._index:
            self._write_chunk()
        index = self._file.tell()
        self._file.writelines(self._connections + self._chunk_infos)
        self._write_header(index)

    def _write_header(self, index: int) -> None:
        counts = {"conn_count": _uint32(len(self._connections)), "chunk_count": _uint32(len(self._chunk_infos))}
        fields = {"op": _BAG_HEADER, "index_pos": struct.pack("<Q", index), **counts}
        self._file.seek(0)
        self._file.write(MAGIC + _record(b" " * (_BAG_HEADER_BYTES - len(_pack(fields))), **fields))

    def _write_chunk(self) -> None:
        position, data, compression = self._file.tell(), bytes(self._chunk), b"none"
        if self._compress:  # ROS reads only frames of this form.
            options = {"block_size": lz4.frame.BLOCKSIZE_MAX1MB, "block_linked": False, "store_size": False}
            data, compression = lz4.frame.compress(data, content_checksum=True, **options), b"lz4"
        self._file.write(_record(data, op=_CHUNK, compression=compression, size=_uint32(len(self._chunk))))
        for number, entries in self._index.items():
            index = b"".join(_time(time) + _uint32(place) for time, place in sorted(entries))
            self._file.write(
                _record(index, op=_INDEX, ver=_uint32(1), conn=_uint32(number), count=_uint32(len(entries)))
            )
        times = [time for entries in self._index.values() for time, _ in entries]
        counts = b"".join(_uint32(number) + _uint32(len(entries)) for number, entries in self._index.items())
        span = {"start_time": _time(min(times)), "end_time": _time(max(times)), "count": _uint32(len(self._index))}
        self._chunk_infos.append(
            _record(counts, op=_CHUNK_INFO, ver=_uint32(1), chunk_pos=struct.pack("<Q", position), **span)
        )
        self._chunk.clear()
        self._index.clear()
