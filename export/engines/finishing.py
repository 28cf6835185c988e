"""Adding engines to a bundle: the ones that a GPU chooses where there is one, and else the fastest graph's."""

from __future__ import annotations

import logging
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from export.engines.builder import run_builder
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
    """Adds the engines for `target`, by default the bundle's own, in place. Returns what there is to tell."""
    manifest = Bundle(path).manifest
    target = target or manifest.target
    toolchain = choose_toolchain(target, flavour)
    if toolchain is None:
        advice = "run this command on the board" if target in BOARDS else "name a GPU with --target"
        raise BackendError(f"no engine for {target} can be built on this machine; {advice}")
    if faults := [*(manifest.tensorrt_faults or ()), *tensorrt_faults]:
        raise BackendError(f"{path} was built for the CPU, and TensorRT would refuse it: {'; '.join(faults[:5])}")
    require("engine")
    with exclusive(path):
        return add_engines(path, toolchain, candidate)


def add_engines(path: Path, toolchain: Toolchain, pinned: str | None = None) -> str:
    """The manifest names an engine only when it is whole, and the bundle is left as it was if none can be had."""
    bundle = Bundle(path)
    candidates = bundle.manifest.candidates
    if pinned is not None and pinned not in candidates:
        raise BundleError(f"the bundle has no candidate {pinned!r}; it has {', '.join(candidates)}")
    if files := _up_to_date(bundle, toolchain, pinned):
        return f"Up to date: {', '.join(files)}"
    bundle.file(bundle.manifest.weights)
    for leftover in filter(Path.is_dir, path.glob(".partial-*")):  # Of a command that was killed.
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
        if (chosen := fastest(trials)) is None:
            advice = "Leave --candidate out" if pinned else "Build again, with --sort exact --precision fp32"
            raise ParityError(f"no engine passes on this GPU, so none was recorded. {advice}\n{table}")
        return f"{table}\nRecorded {', '.join(_record(bundle, chosen, toolchain, bool(pinned)))}"


def _slot(engine: Engine) -> tuple[object, ...]:
    """A bundle holds one engine of each size for each of these."""
    return engine.tensorrt, engine.version, engine.compute_capability, engine.multiprocessors


def _slot_of(toolchain: Toolchain) -> tuple[object, ...]:
    return toolchain.flavour, toolchain.version, toolchain.compute_capability, toolchain.multiprocessors


def _up_to_date(bundle: Bundle, toolchain: Toolchain, pinned: str | None) -> list[str]:
    """The files of the recorded engines, if they are the ones asked for, are whole, and still pass on this GPU."""
    graphs = bundle.manifest.graphs
    engines = {graph.size: x for graph in graphs for x in graph.engines if _slot(x) == _slot_of(toolchain)}
    if len(engines) < len(graphs) or not all(bundle.is_intact(x.file) for graph in graphs for x in graph.engines):
        return []
    first = engines[graphs[0].size]
    if pinned != (first.candidate if first.pinned else None):
        return []
    files = {size: bundle.file(engine.file) for size, engine in engines.items()}
    trial = Trial(bundle.manifest.candidates[first.candidate], first.aux_streams, files)
    try:
        for graph in trial.candidate.graphs if toolchain.gpu else ():
            check_and_time(bundle, graph, toolchain, trial, seconds=0)
    except (BackendError, ParityError) as error:
        logger.warning(f"The recorded engine no longer passes, so the GPU chooses again: {error}")
        return []
    return [engine.file for engine in engines.values()]


def _record(bundle: Bundle, trial: Trial, toolchain: Toolchain, pinned: bool) -> list[str]:
    """Moves the trial's engines into the bundle, in place of those in their slot and of any that are damaged."""
    manifest, names, dropped = bundle.manifest.model_copy(deep=True), [], set[str]()
    gpu = toolchain.compute_capability.replace(".", "") + (f"x{toolchain.multiprocessors}" if toolchain.gpu else "")
    for graph in manifest.graphs:
        stale = [x for x in graph.engines if _slot(x) == _slot_of(toolchain) or not bundle.is_intact(x.file)]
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
        graph.engines[:] = [*(x for x in graph.engines if x not in stale), engine]
        manifest.files[engine.file] = sha256_of(bundle.path / engine.file)
        names.append(engine.file)
        dropped |= {x.file for x in stale} - {engine.file}
    for name in dropped:
        del manifest.files[name]
    write_manifest(bundle.path, manifest)
    for name in dropped:
        (bundle.path / name).unlink(missing_ok=True)
    return names
