"""The files in a folder."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from pathlib import Path

from runtime.errors import FrameError
from runtime.media.images import has_image_suffix

logger = logging.getLogger("fairweather.runtime")


def _warn(folder: Path, why: str) -> None:
    logger.warning(f"{folder} is left out, since it cannot be read: {why}")


def list_files(folder: Path, on_unreadable: Callable[[Path, str], None] = _warn) -> list[Path]:
    """Those in it and below it, by name, through links. Hidden files and folders are passed over."""
    if not folder.is_dir():
        raise FrameError(f"{folder} is not a folder")
    files, walked, waiting = [], set(), [folder]
    while waiting:
        current = waiting.pop()
        place = current.resolve()
        if place in walked:  # A link can lead back up.
            continue
        walked.add(place)
        try:
            entries = sorted((x for x in os.scandir(current) if not x.name.startswith(".")), key=lambda x: x.name)
        except OSError as error:
            on_unreadable(current, str(error.strerror))
            continue
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                waiting.append(current / entry.name)
            elif entry.is_symlink() and os.path.isdir(entry):  # noqa: PTH112 - Path's raises where it may not look.
                waiting.insert(0, current / entry.name)  # Links come last, so that a folder keeps its own name.
            else:
                files.append(current / entry.name)
    return sorted(files)


def list_images(folder: Path) -> list[Path]:
    """Those whose suffix Pillow knows, for where names must match."""
    files = list(filter(has_image_suffix, list_files(folder)))
    if not files:
        raise FrameError(f"{folder} holds no images")
    return files
