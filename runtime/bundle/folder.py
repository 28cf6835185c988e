"""A bundle on disk: its manifest, and its files, each checked against its hash before use."""

from __future__ import annotations

import fcntl
import json
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from runtime.bundle.manifest import FORMAT_VERSION, Manifest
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
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.manifest = _read_manifest(self.path / MANIFEST)
        self._intact: set[str] = set()

    def is_intact(self, name: str) -> bool:
        path = self.path / name
        if name not in self._intact and path.is_file() and sha256_of(path) == self.manifest.files[name]:
            self._intact.add(name)
        return name in self._intact

    def file(self, name: str) -> Path:
        if not self.is_intact(name):
            state = "truncated or changed" if (self.path / name).exists() else "missing"
            is_engine = any(engine.file == name for graph in self.manifest.graphs for engine in graph.engines)
            mend = f"run: {self.finishing_command()}" if is_engine else "repeat the build that made it"
            raise BundleError(f"{self.path / name} is {state}; copy the bundle again, or {mend}")
        return self.path / name

    def finishing_command(self, target: str | None = None) -> str:
        options = ["--target", target] if target else []
        return shlex.join(["python", "-m", "export.build_engine", str(self.path), *options])


def is_bundle(path: str | Path) -> bool:
    return Path(path, MANIFEST).is_file()


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Always in the current format, whichever it was read in."""
    current = manifest.model_copy(update={"format": FORMAT_VERSION})
    write_whole(folder / MANIFEST, current.model_dump_json(indent=1).encode())


def _read_manifest(path: Path) -> Manifest:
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
        return Manifest.model_validate(upgraded(content))
    except ValidationError as error:
        raise BundleError(f"{path} is not a valid manifest: {first_fault(error)}") from error
    except (ValueError, RecursionError) as error:
        raise BundleError(f"{path} is not valid JSON: {error}") from error


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Locks a folder against other builds. The lock ends with the process, so a killed build holds nothing."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise BundleError(f"another build is writing to {folder}") from error
        yield
    finally:
        os.close(descriptor)
