"""Running TensorRT's builder on one graph."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

from tqdm import tqdm

from export.code_hash import ROOT
from export.engines.targets import Toolchain
from runtime.backends.table import TENSORRTS
from runtime.cache import cache_entry, write_to_cache
from runtime.errors import BackendError
from runtime.files import sha256_of


def log_in_cache(graph: Path, toolchain: Toolchain) -> Path:
    """Where the log of a build without a GPU is kept. It tells of the graph's nodes, and of no weights."""
    key = sha256_of(graph), sha256_of(Path(__file__).with_name("worker.py")), toolchain
    return cache_entry("kernels", repr(key))


def run_builder(graph: Path, engine: Path, toolchain: Toolchain, aux_streams: bool = True) -> str:
    """Returns the builder's log."""
    environment = {**os.environ, "POLYGRAPHY_USE_TENSORRT_RTX": str(int(toolchain.flavour == "rtx"))}
    if toolchain.gpu:
        visible, index = os.environ.get("CUDA_VISIBLE_DEVICES"), toolchain.gpu.index
        environment["CUDA_VISIBLE_DEVICES"] = visible.split(",")[index] if visible else str(index)
    place = "anywhere" if toolchain.gpu is None else "gpu"
    arguments = [str(graph.resolve()), str(engine.resolve()), toolchain.flavour, toolchain.compute_capability, place]
    title = f"{TENSORRTS[toolchain.flavour].title} {toolchain.version}"
    command = [sys.executable, "-m", "export.engines.worker", *arguments, "many" if aux_streams else "one"]
    with (
        # It starts in our own folder, since the user's may have an export.py, as YOLOv5 does.
        subprocess.Popen(
            command, env=environment, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as worker,
        tqdm(desc=f"Building {graph.stem} with {title}", bar_format="{desc}: {elapsed}") as progress,
    ):
        try:
            while True:
                try:
                    output = worker.communicate(timeout=1)[0]
                    break
                except subprocess.TimeoutExpired:
                    progress.refresh()
        finally:
            worker.kill()
    if worker.returncode:
        lines = output.strip().splitlines()
        errors = [line for line in lines if line.startswith("[E]") and " node ---" not in line]
        reasons = dict.fromkeys([*errors[:3], *lines[-1:]])
        raise BackendError(f"{title} could not build {graph.name} (status {worker.returncode}): {' '.join(reasons)}")
    if toolchain.gpu is None and aux_streams:
        write_to_cache(log_in_cache(graph, toolchain), output.encode())
    return output
