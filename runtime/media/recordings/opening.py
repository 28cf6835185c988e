"""Opening a recording's file, whatever its kind, and finding the pictures in it."""

from __future__ import annotations

import logging
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path

from runtime.errors import FrameError
from runtime.media.interface import explained
from runtime.media.parts import Parts
from runtime.media.recordings import mcap, ros1, sqlite
from runtime.media.recordings.pictures import COMPRESSED, RAW, Picture
from runtime.media.recordings.storage import Message, Storage

logger = logging.getLogger("fairweather.runtime")

_KINDS = {mcap.MAGIC: mcap.Mcap, ros1.MAGIC: ros1.Ros1Bag, sqlite.MAGIC: sqlite.Sqlite}


def version_of(path: Path) -> object:
    """It differs once the file has been changed or replaced."""
    files = (x.stat() for x in (path, Path(f"{path}-wal")) if x.exists())
    return tuple((x.st_ino, x.st_size, x.st_mtime_ns) for x in files)


def open_storage(path: Path) -> Storage:
    """The last one is kept: a file with no index is read whole to be opened."""
    return _open_storage(path, version_of(path))


@lru_cache(1)
def _open_storage(path: Path, _version: object) -> Storage:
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


class ChosenPictures:
    """Where a file holds the pictures of some topics."""

    def __init__(self, path: Path, topics: Collection[str]) -> None:
        self.storage = storage = open_storage(path)
        if storage.is_cut_short:
            logger.warning(f"{path} is cut short; it is read as far as it goes")
        #: The topic of each connection.
        self.topics = {number: topic for number, topic in picture_connections(storage).items() if topic in topics}
        self.blocks = Parts(sum(block.counts.get(x, 0) for x in self.topics) for block in storage.blocks)
