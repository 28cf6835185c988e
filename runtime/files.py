"""Writing a file so that it is whole or absent, and hashing one."""

from __future__ import annotations

import hashlib
import logging
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a hidden path beside `path`, which takes its place only if the block ends well."""
    partial = path.with_name(f".partial-{uuid.uuid4().hex}{path.suffix}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def cache_folder(purpose: str) -> Path:
    """Where results that can be made again are kept. The folder may not exist yet."""
    root = os.environ.get("FAIRWEATHER_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "fairweather"
    return Path(root).expanduser() / purpose


def write_to_cache(path: Path, content: bytes) -> None:
    """A cache that cannot be written costs time, and nothing else."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, content)
    except OSError as error:
        logging.getLogger("fairweather.runtime").info(f"Not cached ({error}); FAIRWEATHER_CACHE names another folder")
