"""A hash of the code that builds, so that no stored result outlives the code that made it."""

from __future__ import annotations

import hashlib
from functools import cache
from importlib import metadata
from pathlib import Path

from runtime.files import sha256_of

ROOT = Path(__file__).parents[1]
_PACKAGES = ("calibration", "export", "networks", "onnx_graphs", "runtime", "weather")


def code_files(root: Path = ROOT) -> list[Path]:
    """Every module of every package that a build may import, however deep it lies."""
    return sorted(file for package in _PACKAGES for file in (root / package).rglob("*.py"))


@cache
def code_sha256(root: Path = ROOT) -> str:
    """Of those files' names and contents, and of the versions of the libraries that run and export a network."""
    files = [(str(file.relative_to(root)), sha256_of(file)) for file in code_files(root)]
    versions = [metadata.version(package) for package in ("torch", "onnxscript")]
    return hashlib.sha256(repr((files, versions)).encode()).hexdigest()
