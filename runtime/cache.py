"""Results that can be made again. Nothing in the cache is made from a user's frames, and each part has a bound."""

from __future__ import annotations

import hashlib
import logging
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Literal

from runtime.files import write_whole

Purpose = Literal["built-in", "graphs", "kernels", "passed"]

#: In bytes. Each has its own, so that builds and benchmarks never push out what a vehicle needs for a quick start.
LIMITS = {
    "built-in": 1 << 30,
    "graphs": 8 << 30,
    "kernels": 1 << 30,
    "passed": 1 << 20,
    "references": 0,  # Version 0.6.0 kept users' frames here.
}
# "untrained" needs none: it has one file for each network of the catalogue.
#: The names that we give. The cache may be in a folder that holds other files too.
_OUR_NAME = re.compile(r"[0-9a-f]{64}(\.\w+)?|\.partial-[0-9a-f]{32}(\.\w+)?")


def cache_folder(purpose: str) -> Path:
    """It may not exist yet."""
    root = os.environ.get("FAIRWEATHER_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "fairweather"
    return Path(root).expanduser() / purpose


def cache_entry(purpose: Purpose, key: str) -> Path:
    """The place of a file or a folder. `key` holds all that decides its content."""
    return cache_folder(purpose) / hashlib.sha256(key.encode()).hexdigest()


def write_to_cache(entry: Path, content: bytes) -> None:
    """A cache that cannot be written costs time, and nothing else."""
    try:
        entry.parent.mkdir(0o700, parents=True, exist_ok=True)
        write_whole(entry, content + hashlib.sha256(content).hexdigest().encode())
    except OSError as error:
        logging.getLogger("fairweather.runtime").info(f"Not cached ({error}); FAIRWEATHER_CACHE names another folder")
    trim_cache(keep=entry)


def read_from_cache(entry: Path) -> bytes | None:
    """None if it is absent or damaged."""
    with suppress(OSError):
        stored = entry.read_bytes()
        content, checksum = stored[:-64], stored[-64:]
        if hashlib.sha256(content).hexdigest().encode() == checksum:
            mark_as_used(entry)
            return content
    return None


def mark_as_used(entry: Path) -> None:
    with suppress(OSError):  # The cache may be read-only.
        os.utime(entry)


def trim_cache(keep: Path | None = None) -> None:
    """Removes the entries that were used least recently, until each part is within its limit."""
    for purpose, limit in LIMITS.items():
        total = 0
        for _, size, entry in sorted(_entries(cache_folder(purpose)), reverse=True):
            total += size
            if total <= limit or entry == keep:
                continue
            with suppress(OSError):  # Another process may be trimming too.
                if entry.is_dir():
                    shutil.rmtree(entry)
                else:
                    entry.unlink()


def _entries(folder: Path) -> list[tuple[float, int, Path]]:
    """Each with the time of its last use, and its size."""
    found = []
    with suppress(OSError):
        for entry in filter(lambda path: _OUR_NAME.fullmatch(path.name), folder.iterdir()):
            with suppress(FileNotFoundError):
                files = list(entry.iterdir()) if entry.is_dir() else [entry]
                found.append((entry.stat().st_mtime, sum(file.stat().st_size for file in files), entry))
    return found
