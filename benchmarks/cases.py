"""Every way in which this machine can run a network or a bundle, and the reason for each that it cannot."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import torch

from benchmarks.graphs import float_graph, our_graph, stock_graph
from benchmarks.subjects import Subject
from benchmarks.timing import Case, failure
from export.network_graph import sampling_of
from export.sampling import LEAN, Sampling
from runtime import devices
from runtime.bundle import Bundle
from runtime.errors import FairweatherError, install_hint
from runtime.formats import Formats
from runtime.manifest import Precision
from runtime.onnx_backend import has_cuda_provider
from runtime.sizes import Size

EAGER, STOCK = "PyTorch eager", "Stock export, ONNX Runtime"
_TORCH, _ONNX = "benchmarks.torch_runners:open_torch", "benchmarks.runners:open_onnx"
_NO_GPU = "absent: this machine has no NVIDIA GPU"


def _case(name: str, opener: str, graph: Callable[[], Path], arguments: tuple[Any, ...], absent: str) -> Case:
    try:
        return Case(name, reason=absent) if absent else Case(name, opener, (graph(), *arguments))
    except (FairweatherError, MemoryError, torch.onnx.OnnxExporterError) as error:
        return Case(name, reason=failure(error))


def _onnx_devices() -> Iterator[tuple[str, devices.Gpu | None, str]]:
    """Each provider's name, its GPU, and why it is absent."""
    yield "cpu", None, ""
    gpu = next(iter(devices.find_gpus()), None)
    lacks = "" if gpu is None or has_cuda_provider() else f"absent: no onnxruntime-gpu; {install_hint('gpu')}"
    yield "cuda", gpu, lacks if gpu else _NO_GPU


def baseline_cases(subject: Subject | None, size: Size, wanted: Collection[str]) -> Iterator[Case]:
    """What users run today."""
    if subject is None:
        yield Case("PyTorch and the stock export", reason="absent: give the bundle's --checkpoint")
        return
    device = "cuda" if torch.cuda.is_available() else "cpu"
    no_module = "absent: the model is an ONNX file" if subject.given.lower().endswith(".onnx") else ""
    no_cuda = no_module or ("" if device == "cuda" else "absent: PyTorch has no GPU here")
    for kind, name, mode, half in (
        ("eager", f"{EAGER} ({device}), FP32", "eager", False),
        ("eager", f"{EAGER} (cuda), FP16", "eager", True),
        ("compile", f"torch.compile ({device}), FP32", "compile", False),
        ("form", "Our sampled form in PyTorch, CUDA graph, FP16", "cuda graph", True),
    ):
        if kind in wanted:
            yield Case(name, _TORCH, (subject.given, mode, half), no_cuda if half else no_module)
    for provider, gpu, absent in _onnx_devices() if "stock" in wanted else ():
        yield _case(f"{STOCK} ({provider}), FP32", _ONNX, partial(stock_graph, subject, size), (gpu, None), absent)


def _lowerings(subject: Subject, size: Size, wanted: Collection[str]) -> dict[str, Sampling | None]:
    if "sampled" not in wanted:
        return {"Ours, exact": None} if "exact" in wanted else {}
    if sampling_of(float_graph(subject, size, LEAN)) is None:
        return {"Ours": LEAN}  # Nothing is sampled, so there is one graph.
    return {**({"Ours, exact": None} if "exact" in wanted else {}), "Ours, sampled": LEAN}


def _graph_cases(title: str, precision: Precision, graph: Callable[[], Path]) -> Iterator[Case]:
    has_gpu = bool(devices.find_gpus())
    for provider, gpu, absent in _onnx_devices():
        # Beside a GPU, the CPU's emulation of FP16 and INT8 tells nobody anything.
        if gpu or (provider == "cpu" and (precision == "fp32" or not has_gpu)):
            name = f"{title}, ONNX Runtime ({provider}), {precision.upper()}"
            yield _case(name, _ONNX, graph, (gpu, Formats()), absent)
    for flavour, tensorrt in devices.TENSORRTS.items() if has_gpu else ():
        absent = "" if devices.import_tensorrt(flavour) else f"absent: {install_hint(tensorrt.extra)}"
        name = f"{title}, {tensorrt.title}, {precision.upper()}"
        yield _case(name, "benchmarks.runners:open_new_engine", graph, (flavour,), absent)


def our_cases(subject: Subject, size: Size, wanted: Collection[str], precisions: Sequence[Precision]) -> Iterator[Case]:
    try:
        lowerings = _lowerings(subject, size, wanted)
    except FairweatherError as error:
        yield Case("Ours", reason=failure(error))
        return
    for (title, sampling), precision in product(lowerings.items(), precisions):
        yield from _graph_cases(title, precision, partial(our_graph, subject, size, sampling, precision))
    if lowerings and not devices.find_gpus():
        yield Case("Ours, ONNX Runtime (cuda)", reason=_NO_GPU)
        yield Case("Ours, TensorRT, each precision", reason=_NO_GPU)


def bundle_cases(bundle: Bundle, size: Size) -> Iterator[Case]:
    manifest = bundle.manifest
    if (graph := next((graph for graph in manifest.graphs if graph.size == size), None)) is None:
        raise FairweatherError(
            f"{bundle.path} has {', '.join(str(graph.size) for graph in manifest.graphs)}, not {size}"
        )
    bundle.file(manifest.weights)
    for provider, gpu, absent in _onnx_devices():
        name = f"Ours, {manifest.sort}, ONNX Runtime ({provider}), {manifest.precision.upper()}"
        yield Case(name, _ONNX, (bundle.file(graph.onnx), gpu, manifest.formats), absent)
    for tensorrt in devices.TENSORRTS.values():
        name = f"Ours, {manifest.sort}, {tensorrt.title}, {manifest.precision.upper()}"
        absent = "" if devices.find_gpus() else _NO_GPU
        yield Case(name, "benchmarks.runners:open_bundles_engine", (bundle.path, tensorrt.backend), absent)
