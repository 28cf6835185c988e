"""Every way in which this machine can run a network or a bundle, and the reason for each that it cannot."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import torch

from benchmarks.subjects.graphs import distinct_lowerings, our_graph, stock_graph
from benchmarks.subjects.subject import Subject
from benchmarks.timing.harness import Case, failure
from export.forms.table import has_histogram_attention
from runtime.backends import devices
from runtime.backends.choice import engines_for
from runtime.backends.onnx_backend import has_cuda_provider
from runtime.backends.table import TENSORRTS
from runtime.bundle.choices import Lowering, Precision
from runtime.bundle.folder import Bundle
from runtime.bundle.formats import Formats
from runtime.errors import FairweatherError, install_hint
from runtime.frames import Size

_TORCH, _ONNX = "benchmarks.timing.torch_runs:open_torch", "benchmarks.timing.runs:open_onnx"
_NEW_ENGINE, _BUNDLES_ENGINE = "benchmarks.timing.runs:open_new_engine", "benchmarks.timing.runs:open_bundles_engine"
_NO_GPU = "this machine has no NVIDIA GPU"


def _case(name: str, opener: str, arguments: Callable[[], tuple[Any, ...]], absent: str, **traits: Any) -> Case:
    """Its arguments can take minutes to make, so they are made only for a case that can run."""
    try:
        if absent:
            return Case(name, reason=f"absent: {absent}", is_absent=True, **traits)
        return Case(name, opener, arguments(), **traits)
    except (FairweatherError, MemoryError, torch.onnx.OnnxExporterError) as error:
        return Case(name, reason=failure(error), **traits)


def _absent(name: str, reason: str) -> Case:
    return _case(name, "", tuple, reason)


def _cpu_case(title: str, precision: Precision, graph: Callable[[], Path], formats: Formats | None) -> Case:
    """With no `formats` it is a stock export."""
    name = f"{title}, ONNX Runtime (cpu), {precision.upper()}"
    return _case(name, _ONNX, lambda: (graph(), None, formats), "", kind="ours" if formats else "stock")


def _cuda_case(title: str, precision: Precision, graph: Callable[[], Path], formats: Formats | None) -> Case:
    gpu = next(iter(devices.find_gpus()), None)
    no_cuda = _NO_GPU if gpu is None else "" if has_cuda_provider() else f"no onnxruntime-gpu; {install_hint('gpu')}"
    name, kind = f"{title}, ONNX Runtime (cuda), {precision.upper()}", "ours" if formats else "stock"
    return _case(name, _ONNX, lambda: (graph(), gpu, formats), no_cuda, kind=kind, on_gpu=True)


def _onnx_cases(title: str, precision: Precision, graph: Callable[[], Path], formats: Formats | None) -> list[Case]:
    return [make(title, precision, graph, formats) for make in (_cpu_case, _cuda_case)]


def baseline_cases(subject: Subject | None, size: Size, wanted: Collection[str]) -> Iterator[Case]:
    """What users run today."""
    if subject is None:
        yield _absent("PyTorch and the stock export", "give the bundle's --checkpoint")
        return
    on_gpu = torch.cuda.is_available()
    device, no_module = "cuda" if on_gpu else "cpu", "the model is an ONNX file" if subject.is_onnx_file else ""
    no_cuda = no_module or ("" if on_gpu else "PyTorch has no GPU here")
    for kind, name, mode, half in (
        ("eager", f"PyTorch eager ({device}), FP32", "eager", False),
        ("eager", "PyTorch eager (cuda), FP16", "eager", True),
        ("compile", f"torch.compile ({device}), FP32", "compile", False),
        ("form", "Our sampled form in PyTorch, CUDA graph, FP16", "cuda graph", True),
    ):
        if kind in wanted:
            arguments = partial(tuple, (subject.given, mode, half))
            yield _case(name, _TORCH, arguments, no_cuda if half else no_module, kind=kind, on_gpu=on_gpu)
    if "stock" in wanted:
        yield from _onnx_cases("Stock export", "fp32", partial(stock_graph, subject, size), None)


def _lowerings(subject: Subject, size: Size, wanted: Collection[str]) -> dict[str, Lowering]:
    lowerings = distinct_lowerings(subject, size, wanted, for_cpu=True)
    return {f"Ours, {x.sort}" if has_histogram_attention(subject.whole) else "Ours": x for x in lowerings}


def _graph_cases(title: str, precision: Precision, graph: Callable[..., Path]) -> Iterator[Case]:
    # Beside a GPU, the CPU is timed in FP32 alone: its emulation of FP16 and INT8 tells nobody anything.
    if precision == "fp32" or not devices.find_gpus():
        yield _cpu_case(title, precision, partial(graph, for_cpu=True), Formats())
    if not devices.find_gpus():
        return
    yield _cuda_case(title, precision, graph, Formats())
    for flavour, tensorrt in TENSORRTS.items():
        absent = "" if devices.import_tensorrt(flavour) else install_hint(tensorrt.extra)
        name = f"{title}, {tensorrt.title}, {precision.upper()}"
        yield _case(name, _NEW_ENGINE, lambda flavour=flavour: (graph(), flavour), absent, on_gpu=True)  # type: ignore[misc]


def our_cases(subject: Subject, size: Size, wanted: Collection[str], precisions: Sequence[Precision]) -> Iterator[Case]:
    try:
        lowerings = _lowerings(subject, size, wanted)
    except FairweatherError as error:
        yield Case("Ours", reason=failure(error))
        return
    for (title, lowering), precision in product(lowerings.items(), precisions):
        yield from _graph_cases(title, precision, partial(our_graph, subject, size, lowering, precision))
    if lowerings and not devices.find_gpus():
        yield _absent("Ours, ONNX Runtime (cuda)", _NO_GPU)
        yield _absent("Ours, TensorRT, each precision", _NO_GPU)


def bundle_cases(bundle: Bundle, size: Size) -> Iterator[Case]:
    manifest = bundle.manifest
    if (graph := next((graph for graph in manifest.graphs if graph.size == size), None)) is None:
        raise FairweatherError(
            f"{bundle.path} has {', '.join(str(graph.size) for graph in manifest.graphs)}, not {size}"
        )
    bundle.file(manifest.weights)
    path = bundle.file(graph.onnx)
    yield from _onnx_cases(f"Ours, {manifest.sort}", manifest.precision, lambda: path, manifest.formats)
    for flavour, tensorrt in TENSORRTS.items():
        gpus, installed = devices.find_gpus(), devices.import_tensorrt(flavour)
        engine = engines_for(bundle, flavour, installed.__version__, gpus[0]).get(size) if gpus and installed else None
        served = manifest.candidates[engine.candidate if engine else manifest.precision]
        sort = served.lowering.sort if served.lowering else manifest.sort
        name, absent = f"Ours, {sort}, {tensorrt.title}, {served.precision.upper()}", "" if gpus else _NO_GPU
        yield _case(name, _BUNDLES_ENGINE, partial(tuple, (bundle.path, tensorrt.name)), absent, on_gpu=True)
