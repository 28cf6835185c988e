"""Writing a file so that it is whole or absent, and hashing one."""

from __future__ import annotations

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def hidden_beside(path: Path, tag: str = "") -> Iterator[Path]:
    """Yields a new name in the same folder, with the same suffix. Whatever is left under it is removed."""
    partial = path.with_name(f".partial-{tag}{uuid.uuid4().hex}{path.suffix}")
    try:
        yield partial
    finally:
        partial.unlink(missing_ok=True)


def remove_hidden(folder: Path, tag: str) -> None:
    """What a process that was killed left from `hidden_beside`."""
    for path in folder.glob(f".partial-{tag}*"):
        path.unlink(missing_ok=True)


def flush_to_disk(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def take_the_place(new: Path, path: Path) -> None:
    """In one step, and with the permissions of what it replaces."""
    if path.exists():
        copy_permissions(path, new)
    new.replace(path)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a hidden path beside `path`, which takes its place only if the block ends well."""
    with hidden_beside(path) as partial:
        yield partial
        flush_to_disk(partial)
        take_the_place(partial, path)


def copy_permissions(source: Path, target: Path) -> None:
    """The mode; and the owner and group, as far as this user may give them."""
    status = source.stat()
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError):
            os.chown(target, owner, group)
    if target.stat().st_mode != status.st_mode:  # Some file systems have one mode for all, and refuse the call.
        shutil.copymode(source, target)


def write_whole(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()
