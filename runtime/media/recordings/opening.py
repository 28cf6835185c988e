"""Opening a recording's file, whatever its kind."""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path

from runtime.errors import FrameError
from runtime.media.interface import explained
from runtime.media.recordings import mcap, ros1, sqlite, write_ahead_log
from runtime.media.recordings.storage import Storage

_KINDS = {mcap.MAGIC: mcap.Mcap, ros1.MAGIC: ros1.Ros1Bag, sqlite.MAGIC: sqlite.Sqlite}


def version_of(path: Path) -> object:
    """It differs once the file has been changed or replaced."""
    files = (x.stat() for x in (path, write_ahead_log(path)) if x and x.exists())
    return tuple((x.st_ino, x.st_size, x.st_mtime_ns) for x in files)


def open_storage(path: Path) -> Storage:
    """The last one is kept: a file with no index is read whole to be opened."""
    return _open_storage(path, version_of(path))


@lru_cache(1)
def _open_storage(path: Path, _version: object) -> Storage:
    with explained(path), path.open("rb") as file:
        head = file.read(16)
        for magic, kind in _KINDS.items():
            if head.startswith(magic):
                return kind(path)
        advice = "; decompress it with `ros2 bag convert`" if path.suffix == ".zstd" else ""
        raise FrameError(f"it is no MCAP, SQLite or ROS 1 recording{advice}")
