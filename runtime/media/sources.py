"""From a path to the source of frames that it holds."""

from __future__ import annotations

import logging
import mimetypes
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from runtime.errors import FrameError, install_hint, is_installed, printable
from runtime.media.folders import list_files
from runtime.media.images import ImageFile, has_image_suffix
from runtime.media.interface import FrameSource, MediaFile, SourceFrame
from runtime.media.pairs import PairedFolder, find_pairs
from runtime.media.parts import Parts
from runtime.media.recordings import has_recording_suffix, is_metadata

logger = logging.getLogger("fairweather.runtime")


def open_frames(path: Path, ground_truth: Path | None = None, topics: Sequence[str] = ()) -> FrameSource:
    """An image, a video, a recording, or a folder of them. `topics` are those to take from a recording."""
    if not path.exists():
        raise FrameError(f"{path} does not exist")
    if ground_truth and not path.is_dir():
        raise FrameError(f"{path} must be a folder, since frames are paired with their ground truth by name")
    if ground_truth:
        return PairedFolder(path, find_pairs(path, ground_truth))
    source = MediaFolder(path, topics) if path.is_dir() else open_file(path, topics)
    if source is None:
        raise FrameError(
            f"{path} is no image, video or recording of images" + ("" if is_installed("av") else f"; {without_pyav()}")
        )
    return source


def without_pyav() -> str:
    return f"videos need PyAV; {install_hint('video')}"


def open_file(path: Path, topics: Sequence[str] = ()) -> MediaFile | None:
    """As Pillow or PyAV finds it; None if it is no media. One that only its name calls media fails when it is read."""
    if path.exists() and not path.is_file():  # A pipe or a device would never end.
        return None
    if has_recording_suffix(path) or is_metadata(path):
        if not (is_installed("mcap") and is_installed("rosbags")):
            raise FrameError(f"{path}: recordings need mcap and rosbags; {install_hint('recordings')}")
        from runtime.media.recordings.topics import open_recording

        return open_recording(path, topics)
    image, named = ImageFile(path), (mimetypes.guess_type(path.name)[0] or "").partition("/")[0]
    if image.format and has_image_suffix(path):
        return image
    if is_installed("av"):
        from runtime.media.video import VideoFile

        # Motion JPEG begins as a JPEG does.
        video = VideoFile(path)
        if video.has_frames(2 if image.format or has_image_suffix(path) else 1):
            return video
        if named == "video" and not image.format:
            return video
    elif named == "video" or (image.format == "JPEG" and path.suffix.lower() in (".mjpeg", ".mjpg")):
        raise FrameError(f"{path}: {without_pyav()}")
    return image if image.format or has_image_suffix(path) or not path.exists() else None


class MediaFolder:
    """The frames of the images, videos and recordings in a folder and below it, by name."""

    def __init__(self, path: Path, topics: Sequence[str] = ()) -> None:
        opened = {
            x: open_file(x, topics) for x in tqdm(list_files(path), f"Listing {printable(path)}", delay=2, leave=False)
        }
        self.path, self._sources = path, [source for source in opened.values() if source is not None]
        if not self._sources:
            raise FrameError(f"{path} holds no frames")
        others = [file.name for file, source in opened.items() if source is None]
        if others:
            logger.info(f"{path}: left out {len(others)} files that are no image or video, such as {others[0]}")
        self.files = [source.path for source in self._sources]
        self.topics = tuple(sorted({topic for source in self._sources for topic in source.topics}))
        self._parts = Parts(map(len, self._sources))

    def __len__(self) -> int:
        return self._parts.frames

    def name(self, index: int) -> str:
        number = self._parts.part_of(index)
        source = self._sources[number]
        return str(source.path.parent.relative_to(self.path) / source.name(index - self._parts.starts[number]))

    def read(self, indices: Sequence[int]) -> Iterator[SourceFrame]:
        for number, wanted in self._parts.split(indices):
            items = self._sources[number].read([index - self._parts.starts[number] for index in wanted])
            yield from (replace(item, name=self.name(index)) for index, item in zip(wanted, items, strict=True))


def files_of(source: FrameSource) -> list[Path]:
    return source.files if isinstance(source, MediaFolder | PairedFolder) else [source.path]
