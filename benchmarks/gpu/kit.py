"""A kit holds what a GPU machine with no network lacks: libraries, and models ready to check. It travels in pieces."""

from __future__ import annotations

import io
import math
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from runtime.errors import FairweatherError
from runtime.frames import Size

PIECE_BYTES = 48 << 20
#: A piece's name, from its number and the count of pieces.
_PIECE = "piece-{}-of-{}"
#: Packed without their dependencies: the GPU machine has CUDA 13, cuDNN, cuda-bindings, NumPy, PyTorch and onnx.
_LIBRARIES = (
    *("onnxruntime-gpu", "tensorrt-rtx-cu13-bindings", "tensorrt-rtx-cu13-libs"),
    *("onnx-ir", "onnxscript", "pillow", "polygraphy", "psutil", "safetensors", "tifffile", "tqdm"),
)
_PLATFORMS = [f"manylinux_2_{glibc}_x86_64" for glibc in range(17, 36)] + ["manylinux2014_x86_64"]


def pack(kit: Path, models: Sequence[str], size: Size, python: str) -> list[Path]:
    """Writes the pieces into the folder `kit`, in place of any that are there. It needs pip's registry, and no GPU."""
    from benchmarks.gpu.models import prepare_models

    kit.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as workroom:
        content = Path(workroom, "content")
        prepare_models(models, size, content / "models")
        download_libraries(content / "wheels", python)
        (content / "python").write_text(python)
        archive = Path(workroom, "kit.zip")
        with zipfile.ZipFile(archive, "w") as packed:  # Its checksums find a damaged piece.
            for path in sorted(content.rglob("*")):
                packed.write(path, path.relative_to(content))
        for old in _pieces(kit):
            old.unlink()
        with archive.open("rb") as whole:
            for name in _piece_names(math.ceil(archive.stat().st_size / PIECE_BYTES)):
                (kit / name).write_bytes(whole.read(PIECE_BYTES))
    return _pieces(kit)


def download_libraries(wheels: Path, python: str) -> None:
    """For that Python on x86-64, each in the version that is installed here: the one that made the bundles."""

    def as_installed(name: str) -> str:
        return f"{name}=={metadata.version(name.removesuffix('-gpu'))}"

    there = ["--python-version", python, "--only-binary", ":all:", *(f"--platform={name}" for name in _PLATFORMS)]
    for arguments in (
        ["download", "--dest", wheels, *there, "--no-deps", *map(as_installed, _LIBRARIES)],
        ["download", "--dest", wheels, *there, as_installed("pydantic")],
        ["wheel", "--wheel-dir", wheels, "--no-deps", as_installed("tensorrt-rtx-cu13")],  # It is published as source.
    ):
        if subprocess.run([sys.executable, "-m", "pip", *arguments]).returncode:  # type: ignore[list-item]
            raise FairweatherError(f"pip could not get the libraries for Python {python}; see its message above")


def unpack(kit: Path, workroom: Path) -> tuple[Path, list[Path]]:
    """The folder of the kit's libraries, and that of each of its models. Nothing is written outside `workroom`."""
    pieces = _pieces(kit)
    if not pieces:
        raise FairweatherError(f"{kit} holds no pieces of a kit; scripts/check-gpu --pack makes one")
    names = _piece_names(count=int(pieces[0].name.rpartition("-")[2]))
    missing = [name for name in names if not (kit / name).exists()]
    if missing:
        raise FairweatherError(f"{kit} lacks {', '.join(missing)}")
    joined = io.BytesIO()
    joined.writelines((kit / name).read_bytes() for name in names)
    try:
        with zipfile.ZipFile(joined) as packed:
            packed.extractall(workroom)
    except (zipfile.BadZipFile, ValueError) as error:
        raise FairweatherError(f"a piece in {kit} is damaged, or of another kit: {error}") from error
    ours = f"{sys.version_info.major}.{sys.version_info.minor}"
    theirs = (workroom / "python").read_text()
    if theirs != ours:
        raise FairweatherError(f"{kit} is for Python {theirs}, and this is {ours}; pack it with --python {ours}")
    for wheel in workroom.glob("wheels/*.whl"):
        with zipfile.ZipFile(wheel) as packed:
            packed.extractall(workroom / "libraries")
    return workroom / "libraries", sorted(workroom.glob("models/*"))


def _piece_names(count: int) -> list[str]:
    return [_PIECE.format(f"{number:02}", f"{count:02}") for number in range(1, count + 1)]


def _pieces(kit: Path) -> list[Path]:
    return sorted(path for path in kit.glob("*") if re.fullmatch(_PIECE.format(r"\d+", r"\d+"), path.name))
