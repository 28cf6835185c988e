"""From a path to the source of frames that it holds."""

from __future__ import annotations

from pathlib import Path

from runtime.errors import FrameError
from runtime.media.images import IMAGE_SUFFIXES, ImageFile, ImageFolder
from runtime.media.interface import FrameSource, MediaFile
from runtime.media.pairs import PairedFolder, find_pairs

#: Each kind of video that a folder is searched for, and the kind that it is written as: not all hold timed H.264.
VIDEO_SUFFIXES = {".m4v": ".mp4", ".mov": ".mov", ".mp4": ".mp4"} | dict.fromkeys(
    (".avi", ".mkv", ".ts", ".webm"), ".mkv"
)


def open_frames(path: Path, ground_truth: Path | None = None) -> FrameSource:
    """A folder of images, an image or a video."""
    if not path.exists():
        raise FrameError(f"{path} does not exist")
    if ground_truth and not path.is_dir():
        raise FrameError(f"{path} must be a folder, since frames are paired with their ground truth by name")
    if ground_truth:
        return PairedFolder(path, find_pairs(path, ground_truth))
    return ImageFolder(path) if path.is_dir() else open_file(path, is_video=path.suffix.lower() not in IMAGE_SUFFIXES)


def open_file(path: Path, is_video: bool) -> MediaFile:
    if not is_video:
        return ImageFile(path)
    from runtime.media.video import VideoFile  # PyAV is an extra.

    return VideoFile(path)
