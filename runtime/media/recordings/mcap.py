"""MCAP files, through their makers' library. Its readers stop at the first damage, so each chunk is read apart."""

from __future__ import annotations

import os
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

from mcap import records as kinds
from mcap.data_stream import ReadDataStream
from mcap.opcode import Opcode
from mcap.reader import FOOTER_SIZE, SeekingReader
from mcap.stream_reader import breakup_chunk, get_chunk_data_stream
from mcap.summary import Summary
from mcap.writer import MCAP0_MAGIC, CompressionType, Writer

from runtime.media.recordings.storage import (
    BLOCK_BYTES,
    CUT_SHORT,
    Block,
    Channel,
    MessageType,
    NewChannel,
    Storage,
    Write,
    divide,
    messages_in,
)

MAGIC = MCAP0_MAGIC
#: In bytes: a record's opcode and length; a message without its data; a message index without entries, and an entry.
_HEAD, _EMPTY_MESSAGE, _EMPTY_INDEX, _INDEX_ENTRY = 9, 31, 15, 16
_CRC = 4
_KNOWN_OPCODES = frozenset(Opcode)
_COMPRESSIONS = {"lz4": CompressionType.LZ4, "zstd": CompressionType.ZSTD}


class Mcap(Storage):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._schemas: dict[int, kinds.Schema] = {}
        self._channels: dict[int, kinds.Channel] = {}
        self._compression = ""
        with path.open("rb") as file:
            reader = SeekingReader(file)
            try:
                self._header = reader.get_header()
            except Exception:  # The decoders of damaged files raise errors of many kinds.
                self._header = kinds.Header(profile="", library="")
                self.faults.append("its header is damaged")
            summary, end = Summary(), path.stat().st_size
            try:
                end = _checked_end_of_data(file)
                summary = reader.get_summary() or summary
            except Exception:
                self.faults.append(CUT_SHORT)
            self._list_blocks(file, summary, end)
        self._schemas |= summary.schemas
        for channel in summary.channels.values():
            self._note(channel)
        totals, listed = summary.statistics, sum(sum(block.counts.values()) for block in self.blocks)
        if not totals or totals.message_count != listed or totals.channel_count > len(self.channels):
            self._count_by_reading()

    def records(self, block: Block) -> Iterator[Any]:
        with self.path.open("rb") as file:
            file.seek(block.start)
            yield from self._records(file, block.end)

    @contextmanager
    def copy_to(self, target: Path, new_channels: Collection[NewChannel]) -> Iterator[Write]:
        def write_message(channel: int, message: kinds.Message) -> None:
            writer.add_message(channel, message.log_time, message.data, message.publish_time, message.sequence)

        def write(originals: Sequence[Any], added: Sequence[tuple[NewChannel, kinds.Message]]) -> None:
            for x in originals:
                if isinstance(x, kinds.Message):
                    write_message(numbers[x.channel_id], x)
                elif isinstance(x, kinds.Attachment):
                    writer.add_attachment(x.create_time, x.log_time, x.name, x.media_type, x.data)
                elif isinstance(x, kinds.Metadata):
                    writer.add_metadata(x.name, x.metadata)
                else:
                    file.write(x)
            for channel, message in added:
                write_message(new_numbers[channel], message)

        with target.open("wb") as file:
            writer = Writer(file, compression=_COMPRESSIONS.get(self._compression, CompressionType.NONE))
            writer.start(self._header.profile, self._header.library)
            numbers, new_numbers = self._register(writer, new_channels)
            yield write
            writer.finish()

    def _register(
        self, writer: Writer, new_channels: Collection[NewChannel]
    ) -> tuple[dict[int, int], dict[NewChannel, int]]:
        """Gives the writer every schema and channel. Returns its numbers for the old channels, and for the new."""

        def register_like(channel: kinds.Channel, topic: str) -> int:
            schema = schemas.get(channel.schema_id, 0)
            return writer.register_channel(topic, channel.message_encoding, schema, channel.metadata)

        def register_new(new: NewChannel) -> int:
            camera, own = self._channels[new.camera], new.own_type
            if own is None:
                return register_like(camera, new.topic)
            if own not in own_schemas:
                own_schemas[own] = writer.register_schema(own.name, own.definition_encoding, own.definition)
            # These are rosbag2's keys. With no profiles, a topic is played with the default QoS.
            settings = {"offered_qos_profiles": "", "topic_type_hash": own.digest}
            metadata = {key: value for key, value in settings.items() if key in camera.metadata}
            return writer.register_channel(new.topic, own.encoding, own_schemas[own], metadata)

        schemas = {n: writer.register_schema(x.name, x.encoding, x.data) for n, x in sorted(self._schemas.items())}
        own_schemas: dict[MessageType, int] = {}
        numbers = {n: register_like(self._channels[n], x.topic) for n, x in sorted(self.channels.items())}
        return numbers, {new: register_new(new) for new in new_channels}

    def _list_blocks(self, file: BinaryIO, summary: Summary, end: int) -> None:
        reached = len(MAGIC)
        for chunk in sorted(summary.chunk_indexes, key=lambda chunk: chunk.chunk_start_offset):
            self.blocks += divide(file, reached, chunk.chunk_start_offset, _skip_record)
            chunk_end = chunk.chunk_start_offset + chunk.chunk_length
            reached = chunk_end + chunk.message_index_length
            self.blocks.append(Block(chunk.chunk_start_offset, chunk_end, _message_counts(chunk, reached)))
            self._compression = self._compression or chunk.compression
        self.blocks += divide(file, reached, end, _skip_record)

    def _note(self, channel: kinds.Channel) -> None:
        schema = self._schemas.get(channel.schema_id)
        if channel.id not in self.channels and (schema or not channel.schema_id):
            name, text = (schema.name, schema.data) if schema else ("", b"")
            self._channels[channel.id] = channel
            self.channels[channel.id] = Channel(channel.topic, name, channel.message_encoding, text)

    def _records(self, file: BinaryIO, end: int) -> Iterator[Any]:
        """A record of a kind that the library does not know comes as its bytes."""
        stream = ReadDataStream(file)
        while file.tell() < end:
            start, opcode, length = file.tell(), stream.read1(), stream.read8()
            record_end = start + _HEAD + length
            if opcode == Opcode.CHUNK:
                yield from self._chunk_records(kinds.Chunk.read(stream), is_cut_short=record_end > end)
            if record_end > end or not opcode:  # A power cut can leave zeros.
                raise EOFError("a record is not whole")
            if opcode == Opcode.MESSAGE:
                yield kinds.Message.read(stream, length)
            elif opcode == Opcode.SCHEMA:
                schema = kinds.Schema.read(stream)
                self._schemas.setdefault(schema.id, schema)
            elif opcode == Opcode.CHANNEL:
                self._note(kinds.Channel.read(stream))
            elif opcode == Opcode.METADATA:
                yield kinds.Metadata.read(stream)
            elif opcode == Opcode.ATTACHMENT:
                attachment = kinds.Attachment.read(stream)
                _check_crc(file, start + _HEAD, file.tell() - _CRC, f"the attachment {attachment.name}")
                yield attachment
            elif opcode == Opcode.DATA_END:
                _check_crc(file, 0, start, "the whole file, so any message may be wrong", start + _HEAD)
            elif opcode == Opcode.FOOTER:
                return
            elif opcode not in _KNOWN_OPCODES:
                file.seek(start)
                yield file.read(record_end - start)
            file.seek(record_end)

    def _chunk_records(self, chunk: kinds.Chunk, is_cut_short: bool) -> Iterator[Any]:
        self._compression = self._compression or chunk.compression
        if is_cut_short and not chunk.compression and len(chunk.data) < chunk.uncompressed_size:
            return self._records(BytesIO(chunk.data), len(chunk.data))
        messages = messages_in(breakup_chunk(chunk, validate_crc=True))
        if sum(len(x.data) for x in messages) + _EMPTY_MESSAGE * len(messages) == chunk.uncompressed_size:
            return iter(messages)
        # It holds other records too, and that quick way passes over those that it does not know.
        stream, size = get_chunk_data_stream(chunk)
        return self._records(BytesIO(stream.read(size)), size)


def _skip_record(file: BinaryIO) -> bool:
    stream = ReadDataStream(file)
    opcode, length = stream.read1(), stream.read8()
    if not opcode:
        raise EOFError
    file.seek(length, os.SEEK_CUR)
    return opcode in (Opcode.CHUNK, Opcode.ATTACHMENT, Opcode.METADATA, Opcode.DATA_END)


def _message_counts(chunk: kinds.ChunkIndex, end_of_indexes: int) -> dict[int, int]:
    """From the lengths of its message indexes, which follow one another."""
    counts, end = {}, end_of_indexes
    for channel, start in sorted(chunk.message_index_offsets.items(), key=lambda item: -item[1]):
        counts[channel], end = (end - start - _EMPTY_INDEX) // _INDEX_ENTRY, start
    return counts


def _checked_end_of_data(file: BinaryIO) -> int:
    """Where the summary starts, once its checksum is found right."""
    footer_end = file.seek(-len(MAGIC), os.SEEK_END)
    if file.read() != MAGIC:
        raise EOFError
    file.seek(footer_end - FOOTER_SIZE + _HEAD)
    start = kinds.Footer.read(ReadDataStream(file)).summary_start or footer_end - FOOTER_SIZE
    _check_crc(file, start, footer_end - _CRC, "the summary")
    return start


def _check_crc(file: BinaryIO, start: int, end: int, what: str, stored_at: int | None = None) -> None:
    """The library checks only those of chunks. A checksum follows what it covers, and is 0 if none was made."""
    file.seek(stored_at or end)
    stored = ReadDataStream(file).read4()
    if stored:
        found = 0
        for position in range(file.seek(start), end, BLOCK_BYTES):
            found = zlib.crc32(file.read(min(BLOCK_BYTES, end - position)), found)
        if found != stored:
            raise ValueError(f"wrong checksum for {what}")
