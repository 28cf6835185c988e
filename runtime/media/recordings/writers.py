"""Writing a file of the same kind as a recording's."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

from rosbags import rosbag1, rosbag2
from rosbags.interfaces import Connection

from runtime.media.recordings.pictures import types
from runtime.media.recordings.sqlite import Sqlite
from runtime.media.recordings.storage import Message, Storage

Write = Callable[[Message], None]


class _NoHash(str):
    """rosbags asks for a type's hash, and recordings before Iron have none."""

    def __bool__(self) -> bool:
        return True


class _Ros1Writer(rosbag1.Writer):
    def write_chunk(self, chunk: Any) -> None:
        """Afterwards only the number of its messages is needed, and memory would grow with the rest."""
        super().write_chunk(chunk)
        chunk.connections = {number: range(len(entries)) for number, entries in chunk.connections.items()}


def writer_like(storage: Storage, target: Path, connections: Mapping[int, Connection]) -> AbstractContextManager[Write]:
    """A context that gives a `Write`. When it ends, the file is whole, with all that was written."""
    return (_ros1_writer if storage.is_ros1 else _ros2_writer)(storage, target, connections)


def _added(connections: Mapping[int, Connection], add: Callable[[Any], Connection], writer: Any) -> Write:
    """rosbags refuses twins, as a node that was started again leaves."""
    distinct: dict[str, Connection] = {}
    added = {}
    for number, connection in connections.items():
        if (key := repr((connection.topic, connection.msgtype, connection.ext))) not in distinct:
            distinct[key] = add(connection)
        added[number] = distinct[key]
    return lambda message: writer.write(added[message.connection], message.time, message.data)


@contextmanager
def _ros1_writer(storage: Storage, target: Path, connections: Mapping[int, Connection]) -> Iterator[Write]:
    def add(x: Any) -> Connection:
        return writer.add_connection(x.topic, x.msgtype, msgdef=x.msgdef.data, md5sum=x.digest, **x.ext._asdict())

    writer = _Ros1Writer(target)
    if storage.is_compressed:
        writer.set_compression(writer.CompressionFormat.LZ4)
    with writer:
        yield _added(connections, add, writer)


@contextmanager
def _ros2_writer(storage: Storage, target: Path, connections: Mapping[int, Connection]) -> Iterator[Write]:
    def add(x: Any) -> Connection:
        is_known = not x.msgdef.data and x.msgtype in types(False).fielddefs
        definition = types(False).generate_msgdef(x.msgtype, ros_version=2)[0] if is_known else x.msgdef.data
        added = writer.add_connection(
            x.topic, x.msgtype, msgdef=definition, rihs01=x.digest or _NoHash(), **x.ext._asdict()
        )
        writer.connections[-1] = added._replace(digest=x.digest)
        return writer.connections[-1]

    plugin = rosbag2.StoragePlugin.SQLITE3 if isinstance(storage, Sqlite) else rosbag2.StoragePlugin.MCAP
    with ExitStack() as stack:
        # rosbags writes a folder, and puts its path into a URI as it is, where a ? or a # would end it.
        stack.callback(os.close, parent := os.open(target.parent, os.O_RDONLY))
        folder = Path(f"/proc/self/fd/{parent}", f"{target.stem}-folder")
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        writer = rosbag2.Writer(folder, version=8, storage_plugin=plugin)
        if storage.is_compressed:
            writer.set_compression(rosbag2.CompressionMode.STORAGE, rosbag2.CompressionFormat.ZSTD)
        with writer:
            yield _added(connections, add, writer)
        next(folder.glob(f"{folder.name}.*")).rename(target)
