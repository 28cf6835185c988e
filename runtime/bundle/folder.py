"""A bundle on disk: its manifest, and its files, each checked against its hash before use."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from runtime.bundle.manifest import FIRST_SEALED, FORMAT_VERSION, Manifest
from runtime.bundle.upgrade import upgraded
from runtime.errors import BundleError
from runtime.files import sha256_of, write_whole

MANIFEST = "manifest.json"
PLAN = "plan.json"
LARGEST_MANIFEST = 4 << 20


def first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    return f"{' > '.join(map(str, fault['loc'])) or 'the top level'}: {fault['msg']}"


class Bundle:
    def __init__(self, path: str | Path, to_be_replaced: bool = False) -> None:
        """A bundle that is `to_be_replaced` may have an edited manifest, and then has no seal."""
        self.path = Path(path)
        self.manifest = _read_manifest(self.path / MANIFEST, to_be_replaced)
        self._intact: set[str] = set()

    def is_intact(self, name: str) -> bool:
        path = self.path / name
        if name not in self._intact and path.is_file() and sha256_of(path) == self.manifest.files[name]:
            self._intact.add(name)
        return name in self._intact

    def file(self, name: str) -> Path:
        if not self.is_intact(name):
            raise self._damage(name)
        return self.path / name

    def read(self, name: str) -> bytes:
        """The very bytes that were checked, whatever happens to the file."""
        path = self.path / name
        content = path.read_bytes() if path.is_file() else b""
        if hashlib.sha256(content).hexdigest() != self.manifest.files[name]:
            raise self._damage(name)
        return content

    def _damage(self, name: str) -> BundleError:
        state = "truncated or changed" if (self.path / name).exists() else "missing"
        is_engine = any(name in engine.files for graph in self.manifest.graphs for engine in graph.engines)
        mend = f"run: {self.finishing_command()}" if is_engine else "repeat the build that made it"
        return BundleError(f"{self.path / name} is {state}; copy the bundle again, or {mend}")

    def finishing_command(self, target: str | None = None) -> str:
        options = ["--target", target] if target else []
        return shlex.join(["python", "-m", "export.build_engine", str(self.path), *options])

    def upgrade_command(self) -> str:
        return shlex.join(["python", "-m", "export.upgrade", str(self.path)])


def is_bundle(path: str | Path) -> bool:
    return Path(path, MANIFEST).is_file()


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Always in the current format, whichever it was read in."""
    content = manifest.model_copy(update={"format": FORMAT_VERSION}).model_dump(mode="json")
    write_whole(folder / MANIFEST, json.dumps({**content, "seal": _seal_of(content)}, indent=1).encode())


def _seal_of(content: dict[str, Any]) -> str:
    """Of the values, so that other line endings or another indentation leave it whole."""
    return hashlib.sha256(json.dumps({**content, "seal": None}, sort_keys=True).encode()).hexdigest()


def _read_manifest(path: Path, may_be_edited: bool) -> Manifest:
    if not is_bundle(path.parent):
        raise BundleError(f"{path.parent} is not a bundle: it has no {MANIFEST}")
    if path.stat().st_size > LARGEST_MANIFEST:
        raise BundleError(f"{path} is larger than the limit of {LARGEST_MANIFEST >> 20} MiB")
    try:
        content = json.loads(path.read_bytes())
        version = content.get("format") if isinstance(content, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise BundleError(
                f"{path} has format {version}, and this fairweather reads up to {FORMAT_VERSION}; upgrade it"
            )
        manifest = Manifest.model_validate(upgraded(content))
    except ValidationError as error:
        raise BundleError(f"{path} is not a valid manifest: {first_fault(error)}") from error
    except (ValueError, RecursionError) as error:
        raise BundleError(f"{path} is not valid JSON: {error}") from error
    if (manifest.seal or manifest.format >= FIRST_SEALED) and manifest.seal != _seal_of(content):
        if may_be_edited:
            return manifest.model_copy(update={"seal": None})
        raise BundleError(
            f"{path} has been edited. It only describes the graphs, and cannot change them: "
            "undo the edit, or build again with the options that you want"
        )
    return manifest


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Locks a folder against other builds. The lock ends with the process, so a killed build holds nothing."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(descriptor), folder.stat()):  # A build has just replaced it.
                raise BlockingIOError
        except BlockingIOError as error:
            raise BundleError(f"another build is writing to {folder}") from error
        yield
    finally:
        os.close(descriptor)
