"""ROS recordings: MCAP, SQLite and ROS 1 bags. Telling them by their names needs none of their libraries."""

from __future__ import annotations

from pathlib import Path

METADATA = "metadata.yaml"
_ENDINGS = (".mcap", ".db3", ".bag", ".bag.active", ".mcap.zstd", ".db3.zstd")


def is_recording_folder(folder: Path) -> bool:
    metadata = folder / METADATA
    return metadata.is_file() and b"rosbag2_bagfile_information" in metadata.read_bytes()


def has_recording_suffix(path: Path) -> bool:
    return path.name.lower().endswith(_ENDINGS)


def is_metadata(path: Path) -> bool:
    return path.name == METADATA and is_recording_folder(path.parent)


def write_ahead_log(path: Path) -> Path | None:
    """The file beside a database that holds its newest messages, if there is one."""
    if path.suffix.lower() != ".db3":
        return None
    log = Path(f"{path.resolve()}-wal")
    return log if log.is_file() and log.stat().st_size else None
