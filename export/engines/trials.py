"""A GPU's trial of a bundle's candidates: each is built, checked on the goldens, and timed."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from export.engines.builder import run_builder
from export.engines.targets import Toolchain
from runtime.backends.checks import check_goldens, time_runner
from runtime.backends.devices import Gpu
from runtime.backends.table import TENSORRTS
from runtime.bundle.folder import Bundle
from runtime.bundle.goldens import load_goldens
from runtime.bundle.manifest import Candidate, Graph
from runtime.errors import BackendError, ParityError
from runtime.frames import Size

logger = logging.getLogger("fairweather.export")

#: How long each engine is timed for, at each size.
_SECONDS = 2


@dataclass
class Trial:
    candidate: Candidate
    aux_streams: bool
    files: dict[Size, Path] = field(default_factory=dict)
    #: From a host frame to a host frame.
    latency_ms: dict[Size, float] = field(default_factory=dict)
    #: Why it could not be built or run, or which golden it missed.
    fault: str = ""
    #: Whether the builder made use of auxiliary streams.
    has_aux_streams: bool = False

    @property
    def total_ms(self) -> float:
        return sum(self.latency_ms.values())


def try_candidates(
    bundle: Bundle, candidates: Sequence[Candidate], toolchain: Toolchain, folder: Path
) -> Iterator[Trial]:
    """Tries each candidate with auxiliary streams, and again without if it used any or failed. Builds in `folder`."""
    for candidate in candidates:
        for aux_streams in (True, False):
            trial = Trial(candidate, aux_streams)
            try:
                for graph in candidate.graphs:
                    file = folder / f"{candidate.name}-{graph.size}-{aux_streams:d}.engine"
                    trial.files[graph.size] = file
                    run_builder(bundle.file(graph.onnx), file, toolchain, aux_streams)
                    check_and_time(bundle, graph, toolchain, trial, _SECONDS)
            except (BackendError, ParityError) as error:
                trial.fault = str(error)
            trial.aux_streams = aux_streams and (trial.has_aux_streams or bool(trial.fault))
            yield trial
            if not trial.aux_streams:
                break


def check_and_time(bundle: Bundle, graph: Graph, toolchain: Toolchain, trial: Trial, seconds: float) -> None:
    """Loads the trial's engine for this graph, and raises unless it meets every golden."""
    from runtime.backends.tensorrt_backend import LoadedEngine  # It needs the CUDA bindings.

    assert toolchain.gpu is not None
    with closing(LoadedEngine(trial.files[graph.size], TENSORRTS[toolchain.flavour], toolchain.gpu)) as engine:
        trial.has_aux_streams |= engine.aux_streams > 0
        with closing(engine.open_runner(bundle.manifest.formats, graph.size, bundle.manifest.scale)) as runner:
            for check in check_goldens(bundle, graph, runner):
                if check.breaches:
                    raise ParityError(f"at {graph.size}, {check.breaches[0]}")
            frames, _ = load_goldens(bundle, graph)
            trial.latency_ms[graph.size] = time_runner(runner, frames[0], seconds)["p50"]


def fastest(trials: Iterable[Trial]) -> Trial | None:
    return min((trial for trial in trials if not trial.fault), key=lambda trial: trial.total_ms, default=None)


def describe_trials(trials: Sequence[Trial], gpu: Gpu) -> str:
    chosen = fastest(trials)
    lines = [f"On {gpu.name}, from a host frame to a host frame:", "  Candidate  Precision  Auxiliary streams  Result"]
    for trial in trials:
        times = ", ".join(f"{ms:.2f} ms at {size}" for size, ms in trial.latency_ms.items())
        verdict = "not checked, since the goldens are blind" if trial.candidate.graphs[0].is_blind else "passed"
        result = f"FAILED: {trial.fault}" if trial.fault else f"{verdict}, {times}"
        if trial is chosen:
            result += " (chosen)"
        streams = "yes" if trial.aux_streams else "no"
        lines.append(f"  {trial.candidate.name:9}  {trial.candidate.precision.upper():9}  {streams:17}  {result}")
    int8 = fastest(trial for trial in trials if trial.candidate.precision == "int8")
    fp16 = fastest(trial for trial in trials if trial.candidate.precision == "fp16")
    if int8 and fp16 and int8.total_ms >= fp16.total_ms:
        lines.append(f"INT8 is no faster than FP16 on this GPU: {int8.total_ms:.2f} ms against {fp16.total_ms:.2f}")
    return "\n".join(lines)
