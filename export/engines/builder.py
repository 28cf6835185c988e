"""Running TensorRT's builder on one graph."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from tqdm import tqdm

from export.child_process import ChildCrash, run_in_child
from export.engines import worker
from export.engines.targets import Toolchain
from runtime.backends.table import TENSORRTS
from runtime.cache import cache_entry, write_to_cache
from runtime.errors import BackendError
from runtime.files import sha256_of


def log_in_cache(graph: Path, toolchain: Toolchain) -> Path:
    """Where the log of a build without a GPU is cached. The log lists the graph's nodes, and holds no weights."""
    key = sha256_of(graph), sha256_of(Path(worker.__file__)), toolchain
    return cache_entry("kernels", repr(key))


def run_builder(graph: Path, engine: Path, toolchain: Toolchain, aux_streams: bool = True) -> str:
    """Writes the engine, and returns the builder's log."""
    title = f"{TENSORRTS[toolchain.flavour].title} {toolchain.version}"
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log_file,
        tqdm(desc=f"Building {graph.stem} with {title}", bar_format="{desc}: {elapsed}") as progress,
    ):
        try:
            run_in_child(
                worker.write_engine,
                graph.resolve(),
                engine.resolve(),
                toolchain,
                aux_streams,
                grace=0,  # A builder does not stop for Ctrl-C.
                while_waiting=progress.refresh,
                env=_environment_for(toolchain),
                stdout=log_file,
                stderr=log_file,
            )
        except ChildCrash as crash:
            log_file.seek(0)
            reasons = _reasons_in(log_file.read())
            raise BackendError(f"{title} could not build {graph.name} (status {crash.status}): {reasons}") from None
        log_file.seek(0)
        log = log_file.read()
    if toolchain.gpu is None and aux_streams:
        write_to_cache(log_in_cache(graph, toolchain), log.encode())
    return log


def _environment_for(toolchain: Toolchain) -> dict[str, str]:
    """Tells Polygraphy which TensorRT to import, and hides every GPU but the chosen one."""
    environment = {**os.environ, "POLYGRAPHY_USE_TENSORRT_RTX": "1" if toolchain.flavour == "rtx" else "0"}
    if toolchain.gpu:
        visible, index = os.environ.get("CUDA_VISIBLE_DEVICES"), toolchain.gpu.index
        environment["CUDA_VISIBLE_DEVICES"] = visible.split(",")[index] if visible else str(index)
    return environment


def _reasons_in(log: str) -> str:
    """The first three errors of a failed build, and its last line."""
    lines = log.strip().splitlines()
    errors = [line for line in lines if line.startswith("[E]") and " node ---" not in line]
    return " ".join(dict.fromkeys([*errors[:3], *lines[-1:]]))
