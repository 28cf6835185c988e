"""A bundle is written beside its destination and moved into place, so that it is whole or absent."""

from __future__ import annotations

import ctypes
import itertools
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from runtime.bundle.folder import MANIFEST, PLAN, Bundle, exclusive, is_bundle
from runtime.errors import BundleError
from runtime.files import copy_permissions

_AT_CURRENT_FOLDER, _RENAME_EXCHANGE = -100, 2


def existing_bundle(destination: Path) -> Bundle | None:
    """The bundle that a build would replace. Anything else that is not an empty folder is refused."""
    if Path.cwd().is_relative_to(destination.resolve()):
        raise BundleError(f"--out {destination} holds the working folder, which a build would replace; name another")
    if not destination.exists() or (destination.is_dir() and not any(destination.iterdir())):
        return None
    if not is_bundle(destination):
        raise BundleError(f"{destination} exists and is not a bundle; give --out a new or empty folder")
    return Bundle(destination, to_be_replaced=True)


@contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """Yields an empty folder, which replaces `destination` if the block ends well."""
    destination = destination.resolve()
    existing_bundle(destination)
    if destination.is_mount():
        raise BundleError(f"{destination} is a mount point, which cannot be swapped; give --out a folder inside it")
    workroom = destination.with_name(f".{destination.name}.building")
    with ExitStack() as locks:
        if destination.exists():  # Adding an engine takes this lock too.
            locks.enter_context(exclusive(destination))
        workroom.mkdir(0o700, parents=True, exist_ok=True)
        locks.enter_context(exclusive(workroom))
        new, aside = workroom / "new", workroom / "old"
        if aside.exists() and not destination.exists():  # A build was killed between the two renames of _exchange.
            aside.rename(destination)
        for leftover in workroom.iterdir():
            shutil.rmtree(leftover)
        try:
            new.mkdir()
            yield new
            old = existing_bundle(destination)
            if old:
                _keep_file_permissions(old, new)
                _keep_what_is_not_ours(old, new)
            _flush(new)
            if destination.exists():
                copy_permissions(destination, new)
            if old:
                _exchange(new, destination, aside)
            else:
                new.rename(destination)
        finally:
            if aside.exists() and not destination.exists():
                aside.rename(destination)
            shutil.rmtree(workroom)


def _keep_file_permissions(old: Bundle, new: Path) -> None:
    """A file with a new name gets those of the old manifest."""
    for path in new.iterdir():
        before = old.path / path.name
        copy_permissions(before if before.is_file() else old.path / MANIFEST, path)


def _keep_what_is_not_ours(old: Bundle, new: Path) -> None:
    ours = {MANIFEST, *old.manifest.files}
    if PLAN in ours and not old.is_intact(PLAN) and (old.path / PLAN).exists():  # Edited by hand.
        names = (f"plan.edited-{number}.json" for number in itertools.count(1))
        kept = next(name for name in names if not (old.path / name).exists())
        shutil.copy2(old.path / PLAN, new / kept)
    for path in old.path.iterdir():
        if path.name in ours or path.name.startswith(".partial-"):
            continue
        if (new / path.name).exists():
            raise BundleError(f"{path} is not part of the bundle, and the new one needs its name; move it away")
        if path.is_dir() and not path.is_symlink():
            shutil.copytree(path, new / path.name, symlinks=True)
        else:
            shutil.copy2(path, new / path.name, follow_symlinks=False)


def _flush(folder: Path) -> None:
    for path in folder.rglob("*"):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                os.fsync(file.fileno())


def _exchange(new: Path, destination: Path, aside: Path) -> None:
    """Swaps the two folders: in one step where the file system can, and in two renames where it cannot, as on NFS."""
    libc, here = ctypes.CDLL(None), _AT_CURRENT_FOLDER
    if not hasattr(libc, "renameat2") or libc.renameat2(here, bytes(new), here, bytes(destination), _RENAME_EXCHANGE):
        destination.rename(aside)
        new.rename(destination)
