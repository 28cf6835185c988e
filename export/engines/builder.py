"""Adding engines to a bundle."""

from __future__ import annotations

import logging
import os
import subprocess
import sys
from pathlib import Path

from tqdm import tqdm

from export.code_hash import ROOT
from export.engines.targets import BOARDS, Toolchain, choose_toolchain
from runtime.backends.table import TENSORRTS
from runtime.bundle.folder import Bundle, exclusive, write_manifest
from runtime.bundle.manifest import Engine, Flavour
from runtime.errors import BackendError, require
from runtime.files import replacing, sha256_of

logger = logging.getLogger("fairweather.export")


def finish_bundle(path: Path, target: str | None = None, flavour: Flavour | None = None) -> None:
    """Adds the engines for `target`, by default the bundle's own, to a bundle in place."""
    target = target or Bundle(path).manifest.target
    toolchain = choose_toolchain(target, flavour)
    if toolchain is None:
        advice = "run this command on the board" if target in BOARDS else "name a GPU with --target"
        raise BackendError(f"no engine for {target} can be built on this machine; {advice}")
    require("engine")
    with exclusive(path):
        add_engines(path, toolchain)


def add_engines(path: Path, toolchain: Toolchain) -> None:
    """Builds those that are missing. Each is whole before the manifest names it."""
    for index in range(len((bundle := Bundle(path)).manifest.graphs)):
        manifest = bundle.manifest.model_copy(deep=True)
        graph, flavour, capability = manifest.graphs[index], toolchain.flavour, toolchain.compute_capability
        name = f"{graph.size}-{manifest.precision}-{flavour}-{toolchain.version}-sm{capability.replace('.', '')}.engine"
        engine = Engine(
            file=name.replace("+", "."), tensorrt=flavour, version=toolchain.version, compute_capability=capability
        )
        if engine in graph.engines and bundle.is_intact(engine.file):
            logger.info(f"{engine.file} is up to date")
            continue
        bundle.file(manifest.weights)
        with replacing(path / engine.file) as partial:
            run_builder(bundle.file(graph.onnx), partial, toolchain)
        if engine not in graph.engines:
            graph.engines.append(engine)
        manifest.files[engine.file] = sha256_of(path / engine.file)
        write_manifest(path, manifest)
        bundle = Bundle(path)
        logger.info(f"Built {engine.file}")


def run_builder(graph: Path, engine: Path, toolchain: Toolchain) -> None:
    environment = {**os.environ, "POLYGRAPHY_USE_TENSORRT_RTX": str(int(toolchain.flavour == "rtx"))}
    if toolchain.device is not None:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        environment["CUDA_VISIBLE_DEVICES"] = visible.split(",")[toolchain.device] if visible else str(toolchain.device)
    place = "anywhere" if toolchain.device is None else "gpu"
    arguments = [str(graph.resolve()), str(engine.resolve()), toolchain.flavour, toolchain.compute_capability, place]
    title = f"{TENSORRTS[toolchain.flavour].title} {toolchain.version}"
    command = [sys.executable, "-m", "export.engines.worker", *arguments]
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
        reasons = [line for line in output.splitlines() if line.startswith("[E]")][:3] or output.splitlines()[-1:]
        raise BackendError(f"{title} could not build {graph.name} (status {worker.returncode}): {' '.join(reasons)}")
