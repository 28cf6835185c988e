"""Adding engines to a bundle. A GPU tries every candidate and keeps the fastest; with no GPU, the first is built."""

from __future__ import annotations

import logging
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from export.engines.builder import run_builder
from export.engines.step_engines import add_step_engines
from export.engines.targets import BOARDS, Toolchain, choose_toolchain
from export.engines.trials import Trial, check_and_time, describe_trials, fastest, try_candidates
from runtime.bundle.choices import Flavour
from runtime.bundle.folder import MANIFEST, Bundle, exclusive, write_manifest
from runtime.bundle.manifest import Engine
from runtime.errors import BackendError, BundleError, ParityError, require
from runtime.files import copy_permissions, replacing, sha256_of

logger = logging.getLogger("fairweather.export")


def finish_bundle(
    path: Path,
    target: str | None = None,
    flavour: Flavour | None = None,
    candidate: str | None = None,
    tensorrt_faults: Sequence[str] = (),
) -> str:
    """Adds the engines for `target`, by default the bundle's own, in place. Returns a report for the user."""
    manifest = Bundle(path).manifest
    target = target or manifest.target
    toolchain = choose_toolchain(target, flavour)
    if toolchain is None:
        advice = "run this command on the board" if target in BOARDS else "name a GPU with --target"
        raise BackendError(f"no engine for {target} can be built on this machine; {advice}")
    faults = [*(manifest.tensorrt_faults or ()), *tensorrt_faults]
    if faults:
        raise BackendError(f"{path} was built for the CPU, and TensorRT would refuse it: {'; '.join(faults[:5])}")
    require("engine")
    with exclusive(path):
        return add_engines(path, toolchain, candidate)


def add_engines(path: Path, toolchain: Toolchain, pinned: str | None = None) -> str:
    """Builds and records the engines, from the `pinned` candidate if one is named. Returns a report for the user.

    The manifest names an engine only once its file is complete. If none can be built, the bundle is left as it was.
    """
    report = _add_network_engines(path, toolchain, pinned)
    count = add_step_engines(path, toolchain)
    return f"{report}\nBuilt the field's {count} small engines" if count else report


def _add_network_engines(path: Path, toolchain: Toolchain, pinned: str | None) -> str:
    bundle = Bundle(path)
    candidates = bundle.manifest.candidates
    if pinned is not None and pinned not in candidates:
        raise BundleError(f"the bundle has no candidate {pinned!r}; it has {', '.join(candidates)}")
    files = _up_to_date(bundle, toolchain, pinned)
    if files:
        return f"Up to date: {', '.join(files)}"
    bundle.file(bundle.manifest.weights)  # Raises if the weights are missing or damaged.
    for leftover in filter(Path.is_dir, path.glob(".partial-*")):  # Left by a command that was killed.
        shutil.rmtree(leftover)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path) as folder:
        if toolchain.gpu is None:
            trial = Trial(candidates[pinned or next(iter(candidates))], aux_streams=True)
            for graph in trial.candidate.graphs:
                trial.files[graph.size] = Path(folder, f"{graph.size}.engine")
                run_builder(bundle.file(graph.onnx), trial.files[graph.size], toolchain)
            files = _record(bundle, trial, toolchain, bool(pinned))
            return f"Built {', '.join(files)}. No GPU has run it yet; its first start checks it"
        wanted = [candidates[pinned]] if pinned else list(candidates.values())
        trials = list(try_candidates(bundle, wanted, toolchain, Path(folder)))
        table = describe_trials(trials, toolchain.gpu)
        chosen = fastest(trials)
        if chosen is None:
            advice = "Leave --candidate out" if pinned else "Build again, with --sort exact --precision fp32"
            raise ParityError(f"no engine passes on this GPU, so none was recorded. {advice}\n{table}")
        files = _record(bundle, chosen, toolchain, bool(pinned))
        return f"{table}\nRecorded {', '.join(files)}"


def _up_to_date(bundle: Bundle, toolchain: Toolchain, pinned: str | None) -> list[str]:
    """The files of the recorded engines, if they are the ones asked for, are whole, and still pass on this GPU."""
    graphs = bundle.manifest.graphs
    engines = {}
    for graph in graphs:
        for engine in graph.engines:
            if not bundle.is_intact(engine.file):
                return []
            if toolchain.has_built(engine):
                engines[graph.size] = engine
    if len(engines) < len(graphs):
        return []
    first = engines[graphs[0].size]
    if pinned != (first.candidate if first.pinned else None):
        return []
    files = {size: bundle.file(engine.file) for size, engine in engines.items()}
    trial = Trial(bundle.manifest.candidates[first.candidate], first.aux_streams, files)
    try:
        if toolchain.gpu:
            for graph in trial.candidate.graphs:
                check_and_time(bundle, graph, toolchain, trial, seconds=0)
    except (BackendError, ParityError) as error:
        logger.warning(f"The recorded engine no longer passes, so the GPU chooses again: {error}")
        return []
    return [engine.file for engine in engines.values()]


def _record(bundle: Bundle, trial: Trial, toolchain: Toolchain, pinned: bool) -> list[str]:
    """Moves the trial's engines into the bundle. They replace this toolchain's earlier ones, and any damaged ones."""
    manifest = bundle.manifest.model_copy(deep=True)
    names = []
    dropped: set[str] = set()
    gpu = toolchain.compute_capability.replace(".", "")
    if toolchain.gpu:
        gpu += f"x{toolchain.multiprocessors}"
    for graph in manifest.graphs:
        stale = [old for old in graph.engines if toolchain.has_built(old) or not bundle.is_intact(old.file)]
        name = f"{graph.size}-{trial.candidate.precision}-{toolchain.flavour}-{toolchain.version}-sm{gpu}.engine"
        engine = Engine(
            file=name.replace("+", "."),
            tensorrt=toolchain.flavour,
            version=toolchain.version,
            compute_capability=toolchain.compute_capability,
            candidate=trial.candidate.name,
            aux_streams=trial.aux_streams,
            multiprocessors=toolchain.multiprocessors,
            latency_ms=trial.latency_ms.get(graph.size),
            pinned=pinned,
        )
        with replacing(bundle.path / engine.file) as partial:
            trial.files[graph.size].rename(partial)
            copy_permissions(bundle.path / MANIFEST, partial)
        graph.engines[:] = [old for old in graph.engines if old not in stale] + [engine]
        manifest.files[engine.file] = sha256_of(bundle.path / engine.file)
        names.append(engine.file)
        dropped |= {file for old in stale for file in old.files} - {engine.file}
    for name in dropped:
        del manifest.files[name]
    write_manifest(bundle.path, manifest)
    for name in dropped:
        (bundle.path / name).unlink(missing_ok=True)
    return names
