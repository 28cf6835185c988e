"""A kit's models: built when the kit is packed, and timed on the GPU beside PyTorch and the stock export."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.gpu.checks import Skipped, require_torch_cuda
from benchmarks.report.machine import CORES
from benchmarks.timing.harness import ONNX, TORCH, Case, time_cases
from export.engines.targets import target_with_no_engine
from runtime.backends import devices
from runtime.backends.onnx_backend import has_cuda_provider
from runtime.bundle.folder import Bundle
from runtime.bundle.goldens import load_goldens
from runtime.errors import ModelError
from runtime.frames import Size

_CHECKPOINT = "weights.safetensors"


def prepare_models(models: Sequence[str], size: Size, folder: Path) -> None:
    """A folder for each: its weights, its FP16 bundle with no engine yet, and its stock exports."""
    import onnx_ir as ir

    import export
    import networks
    from benchmarks.subjects.graphs import stock_graph
    from benchmarks.subjects.subject import open_subjects
    from export.writing.graph_files import load_graph

    subjects = open_subjects(models)
    others = [subject.label for subject in subjects if not isinstance(subject.whole, networks.Network)]
    if others:
        raise ModelError(f"a kit takes checkpoints of the known networks, and {others[0]} is none; use --bundle for it")
    for subject in subjects:
        assert isinstance(subject.whole, networks.Network)
        own = folder / subject.label.replace("/", "-")
        own.mkdir(parents=True)
        (own / _CHECKPOINT).write_bytes(networks.serialise(subject.whole))
        export.build_bundle(own / _CHECKPOINT, own / "bundle", size=size, target=target_with_no_engine())
        for precision in ("fp32", "fp16"):
            stock = load_graph(stock_graph(subject, size, in_half=precision == "fp16"))
            ir.save(stock, own / f"stock-{precision}.onnx")


def time_on_the_gpu(folder: str) -> dict[str, Any]:
    require_torch_cuda()
    if not has_cuda_provider():
        raise Skipped("not installed: onnxruntime-gpu")
    return time_model(Path(folder), devices.find_gpus()[0], seconds=3)


def time_model(folder: Path, gpu: devices.Gpu | None, seconds: float) -> dict[str, Any]:
    """From host frame to host frame, in turns. These times are ONNX Runtime's and PyTorch's, and not an engine's."""
    bundle = Bundle(folder / "bundle")
    (graph,) = bundle.manifest.graphs
    weights = str(folder / _CHECKPOINT)
    ours = f"Ours, {bundle.manifest.sort}, ONNX Runtime, FP16"
    cases = [
        Case(ours, ONNX, (bundle.file(graph.onnx), gpu, bundle.manifest.formats)),
        Case("Stock export, ONNX Runtime, FP16", ONNX, (folder / "stock-fp16.onnx", gpu, None)),
        Case("Stock export, ONNX Runtime, FP32", ONNX, (folder / "stock-fp32.onnx", gpu, None)),
        Case("PyTorch eager, FP16", TORCH, (weights, "eager", True)),
    ]
    if gpu:
        cases.append(Case("torch.compile, FP16", TORCH, (weights, "compile", True)))
    frame = load_goldens(bundle, graph)[0][0]
    time_cases(cases, [frame] * len(cases), CORES, seconds)
    if cases[0].frame_ms is None:
        raise AssertionError(f"our graph was not timed: {cases[0].reason}")
    rows = [
        {**case.figures(), "times_ours": case.frame_ms and round(case.frame_ms / cases[0].frame_ms, 2)}
        for case in cases
    ]
    return {"size": str(graph.size), "cases": rows}
