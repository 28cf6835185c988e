"""The latency table: every way in which this machine can run a subject, and the reason for each that it cannot."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, get_args

import torch

from benchmarks.report.table import Table
from benchmarks.subjects.graphs import distinct_lowerings, our_graph, sample_frame, stock_graph
from benchmarks.subjects.subject import Subject, graph_file
from benchmarks.timing.harness import BUNDLES_ENGINE, NEW_ENGINE, ONNX, TORCH, Case, failure, time_cases
from export.forms.table import has_histogram_attention
from runtime.backends import devices
from runtime.backends.choice import engines_for
from runtime.backends.onnx_backend import has_cuda_provider
from runtime.backends.table import TENSORRTS
from runtime.bundle.choices import Precision
from runtime.bundle.folder import Bundle
from runtime.bundle.formats import Formats
from runtime.errors import FairweatherError, install_hint
from runtime.frames import Size

_NO_GPU = "this machine has no NVIDIA GPU"


def _absent_if(reason: str, case: Case) -> Case:
    """Marks the case as absent, unless the reason is empty."""
    if reason:
        case.reason, case.is_absent = f"absent: {reason}", True
    return case


def _with_graph(case: Case, export: Callable[[], Path]) -> Case:
    """Makes the graph the case's first argument. An export can take minutes, so an absent case gets none."""
    try:
        if not case.is_absent:
            case.arguments = (export(), *case.arguments)
    except (FairweatherError, MemoryError, torch.onnx.OnnxExporterError) as error:
        case.reason = failure(error)
    return case


def _onnx_case(title: str, device: str, precision: Precision, formats: Formats | None) -> Case:
    """With no `formats` it is a stock export."""
    name = f"{title}, ONNX Runtime ({device}), {precision.upper()}"
    gpu, missing = None, ""
    if device == "cuda":
        gpu = next(iter(devices.find_gpus()), None)
        if gpu is None:
            missing = _NO_GPU
        elif not has_cuda_provider():
            missing = f"no onnxruntime-gpu; {install_hint('gpu')}"
    case = Case(name, ONNX, (gpu, formats), kind="ours" if formats else "stock", on_gpu=device == "cuda")
    return _absent_if(missing, case)


def baseline_cases(subject: Subject, size: Size, wanted: Collection[str]) -> Iterator[Case]:
    """PyTorch and the stock export."""
    if subject.source is None:
        yield _absent_if("give the bundle's --checkpoint", Case("PyTorch and the stock export"))
        return
    on_gpu = torch.cuda.is_available()
    device = "cuda" if on_gpu else "cpu"
    no_module = "the model is an ONNX file" if subject.source.is_onnx_file else ""
    no_cuda = no_module or ("" if on_gpu else "PyTorch has no GPU here")
    kind: Any
    for kind, name, half in (
        ("eager", f"PyTorch eager ({device}), FP32", False),
        ("eager", "PyTorch eager (cuda), FP16", True),
        ("compile", f"torch.compile ({device}), FP32", False),
        ("form", "Our sampled form in PyTorch, CUDA graph, FP16", True),
    ):
        if kind in wanted:
            case = Case(name, TORCH, (subject.given, kind, half), kind=kind, on_gpu=on_gpu)
            yield _absent_if(no_cuda if half else no_module, case)
    if "stock" in wanted:
        for device in ("cpu", "cuda"):
            yield _with_graph(_onnx_case("Stock export", device, "fp32", None), partial(stock_graph, subject, size))


def our_cases(subject: Subject, size: Size, wanted: Collection[str], precisions: Sequence[Precision]) -> Iterator[Case]:
    try:
        lowerings = distinct_lowerings(subject, size, wanted, for_cpu=True)
    except FairweatherError as error:
        yield Case("Ours", reason=failure(error))
        return
    has_gpu, has_sorts = bool(devices.find_gpus()), has_histogram_attention(subject.whole)
    by_title = {f"Ours, {lowering.sort}" if has_sorts else "Ours": lowering for lowering in lowerings}
    for (title, lowering), precision in product(by_title.items(), precisions):
        export = partial(our_graph, subject, size, lowering, precision)
        # Beside a GPU, the CPU is timed in FP32 alone, since it only emulates FP16 and INT8.
        if precision == "fp32" or not has_gpu:
            yield _with_graph(_onnx_case(title, "cpu", precision, Formats()), partial(export, for_cpu=True))
        if has_gpu:
            yield _with_graph(_onnx_case(title, "cuda", precision, Formats()), export)
            for flavour, tensorrt in TENSORRTS.items():
                case = Case(f"{title}, {tensorrt.title}, {precision.upper()}", NEW_ENGINE, (flavour,), on_gpu=True)
                missing = "" if devices.import_tensorrt(flavour) else install_hint(tensorrt.extra)
                yield _with_graph(_absent_if(missing, case), export)
    if lowerings and not has_gpu:
        yield _absent_if(_NO_GPU, Case("Ours, ONNX Runtime (cuda)"))
        yield _absent_if(_NO_GPU, Case("Ours, TensorRT, each precision"))


def bundle_cases(bundle: Bundle, size: Size) -> Iterator[Case]:
    manifest, gpus = bundle.manifest, devices.find_gpus()
    path = graph_file(bundle, manifest.graphs, size)
    for device in ("cpu", "cuda"):
        case = _onnx_case(f"Ours, {manifest.sort}", device, manifest.precision, manifest.formats)
        yield _with_graph(case, lambda: path)
    for flavour, tensorrt in TENSORRTS.items():
        installed = devices.import_tensorrt(flavour)
        engine = engines_for(bundle, flavour, installed.__version__, gpus[0]).get(size) if gpus and installed else None
        served = manifest.candidates[engine.candidate if engine else manifest.precision]
        sort = served.lowering.sort if served.lowering else manifest.sort
        name = f"Ours, {sort}, {tensorrt.title}, {served.precision.upper()}"
        yield _absent_if("" if gpus else _NO_GPU, Case(name, BUNDLES_ENGINE, (bundle.path, tensorrt.name), on_gpu=True))


def measure_latency(
    subject: Subject,
    size: Size,
    wanted: Collection[str],
    precisions: Sequence[Precision] | None,
    threads: int,
    seconds: float,
) -> list[Case]:
    cases = list(baseline_cases(subject, size, wanted))
    if subject.bundle:
        cases += bundle_cases(subject.bundle, size)
    else:
        usual_precisions = get_args(Precision) if devices.find_gpus() else ("fp32",)
        cases += our_cases(subject, size, wanted, precisions or usual_precisions)
    time_cases(cases, [sample_frame(size)] * len(cases), threads, seconds)
    return cases


def latency_rows(cases: Sequence[Case]) -> list[dict[str, Any]]:
    """Each case's figures, and its speed against the fastest run of each baseline on the same kind of device."""

    def speed_up(case: Case, baseline: str) -> float | None:
        rivals = [other for other in cases if other.kind == baseline and other.on_gpu == case.on_gpu]
        times = [rival.frame_ms for rival in rivals if rival.frame_ms]
        return round(min(times) / case.frame_ms, 2) if times and case.frame_ms else None

    return [
        {**case.figures(), "times_eager": speed_up(case, "eager"), "times_stock": speed_up(case, "stock")}
        for case in cases
    ]


def latency_table(cases: Sequence[Case], subject: Subject, size: Size, threads: int, seconds: float) -> Table:
    note = f"{threads} threads, cases in turns, about {seconds:g} s each. Medians; p99 from 100 runs."
    if not subject.bundle:
        note += " These graphs have not been through the gate; a bundle's have. INT8 is every layer that can take it."
    if subject.work_size:
        note += f" Ours works at {subject.work_size}, and the baselines at full size."
    return Table(f"Latency of {subject.label} at {size}", note, latency_rows(cases))
