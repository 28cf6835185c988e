"""The files in a folder."""

from __future__ import annotations

import os
from pathlib import Path

from runtime.errors import FrameError
from runtime.media.images import has_image_suffix


def list_files(folder: Path) -> list[Path]:
    """Those in it and below it, by name, through links. Hidden files and folders are passed over."""
    if not folder.is_dir():
        raise FrameError(f"{folder} is not a folder")
    files, walked, waiting = [], set(), [folder]
    while waiting:
        if (place := (current := waiting.pop()).resolve()) in walked:  # A link can lead back up.
            continue
        walked.add(place)
        with os.scandir(current) as entries:
            for entry in sorted((x for x in entries if not x.name.startswith(".")), key=lambda x: x.name):
                if not entry.is_dir():
                    files.append(current / entry.name)
                else:  # Links come last, so that a folder keeps its own name.
                    waiting.insert(0 if entry.is_symlink() else len(waiting), current / entry.name)
    return sorted(files)


def list_images(folder: Path) -> list[Path]:
    """Those whose suffix Pillow knows, for where names must match."""
    if not (files := list(filter(has_image_suffix, list_files(folder)))):
        raise FrameError(f"{folder} holds no images")
    return files
