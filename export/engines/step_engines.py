"""The field's small engines, which go beside each engine of the network."""

from __future__ import annotations

import tempfile
from contextlib import closing
from pathlib import Path

from export.engines.builder import run_builder
from export.engines.targets import Toolchain
from runtime.backends.field_runner import check_step
from runtime.backends.table import TENSORRTS
from runtime.bundle.field_steps import STEPS, Layout, StepName, step_file, step_goldens_file
from runtime.bundle.folder import MANIFEST, Bundle, write_manifest
from runtime.bundle.goldens import Goldens, load_goldens
from runtime.bundle.manifest import Graph
from runtime.files import copy_permissions, sha256_of, take_the_place


def add_step_engines(path: Path, toolchain: Toolchain) -> int:
    """Builds those that this toolchain's engines lack, and checks them if it has a GPU. Returns how many."""
    bundle = Bundle(path)
    manifest, count = bundle.manifest.model_copy(deep=True), 0
    if manifest.video is None:
        return 0
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path) as folder:
        for graph in manifest.graphs:
            for engine in filter(toolchain.has_built, graph.engines):
                intact = {step for step, file in engine.step_files.items() if bundle.is_intact(file)}
                missing = [step for step in STEPS if step not in intact]
                goldens = load_goldens(bundle, graph) if missing and toolchain.gpu else None
                for step in missing:
                    built = Path(folder, engine.file.removesuffix(".engine") + f".field-{step}.engine")
                    run_builder(bundle.file(step_file(graph.size, step)), built, toolchain, aux_streams=False)
                    if goldens:
                        _check(bundle, graph, goldens, step, built, toolchain)
                    engine.step_files[step], manifest.files[built.name] = built.name, sha256_of(built)
                    count += 1
        for built in Path(folder).iterdir():
            copy_permissions(path / MANIFEST, built)
            take_the_place(built, path / built.name)
    if count:
        write_manifest(path, manifest)
    return count


def _check(bundle: Bundle, graph: Graph, goldens: Goldens, name: StepName, file: Path, toolchain: Toolchain) -> None:
    from runtime.backends.tensorrt_backend import LoadedEngine  # It needs the CUDA bindings.

    assert toolchain.gpu is not None
    layout = Layout(bundle.manifest.formats, graph.size, bundle.manifest.scale)
    with (
        closing(LoadedEngine(file, TENSORRTS[toolchain.flavour], toolchain.gpu)) as engine,
        closing(engine.open_step(name)) as step,
    ):
        check_step(step, name, layout, goldens, bundle.read(step_goldens_file(graph.size)))
