"""ROS recordings: MCAP, SQLite and ROS 1 bags. Telling them by their names needs no rosbags."""

from __future__ import annotations

from pathlib import Path

METADATA = "metadata.yaml"
_ENDINGS = (".mcap", ".db3", ".bag", ".bag.active", ".mcap.zstd", ".db3.zstd")


def is_recording_folder(folder: Path) -> bool:
    metadata = folder / METADATA
    return metadata.is_file() and b"rosbag2_bagfile_information" in metadata.read_bytes()


def is_of_a_recording(path: Path) -> bool:
    return path.name.lower().endswith(_ENDINGS) or (path.name == METADATA and is_recording_folder(path.parent))
