"""A bundle as a model repository for Triton Inference Server: one model for each frame size."""

from __future__ import annotations

import re
import shutil
import tempfile
from pathlib import Path

from runtime.bundle import Bundle
from runtime.errors import FairweatherError
from runtime.manifest import Graph


def write_repository(bundle: Bundle, repository: Path, name: str) -> list[str]:
    """Adds the models to a repository, each whole or not at all, and returns a line about each."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", name):
        raise FairweatherError(f"{name!r} cannot name a model: use letters, digits, dots, dashes and underscores")
    models = {f"{name}_{graph.size}": graph for graph in bundle.manifest.graphs}
    if taken := [model for model in models if (repository / model).exists()]:
        raise FairweatherError(f"{repository / taken[0]} exists already; remove it, or choose another --name")
    repository.mkdir(parents=True, exist_ok=True)
    lines = []
    for model, graph in models.items():
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=repository) as workroom:
            (version := Path(workroom, model, "1")).mkdir(parents=True)
            settings, kind = _copy_files(bundle, graph, version)
            config = [f'name: "{model}"', "max_batch_size: 0", *_tensors(bundle, graph), *settings]
            (version.parent / "config.pbtxt").write_text("\n".join(config) + "\n")
            version.parent.rename(repository / model)
        lines.append(f"{repository / model}: {kind}")
    return lines


def _copy_files(bundle: Bundle, graph: Graph, version: Path) -> tuple[list[str], str]:
    # Triton loads no TensorRT-RTX plan. Of two plans for one GPU, the later built is taken.
    plans = {engine.compute_capability: engine for engine in graph.engines if engine.tensorrt == "classic"}
    if not plans:
        # A graph with weights beside it is given to Triton as a folder.
        (version / "model.onnx").mkdir()
        shutil.copyfile(bundle.file(graph.onnx), version / "model.onnx" / "model.onnx")
        shutil.copyfile(bundle.file(bundle.manifest.weights), version / "model.onnx" / bundle.manifest.weights)
        return ['platform: "onnxruntime_onnx"'], "the ONNX graph, since the bundle has no classic TensorRT plan"
    settings = ['platform: "tensorrt_plan"', "instance_group [{ kind: KIND_GPU }]"]
    for capability, engine in plans.items():
        shutil.copyfile(bundle.file(engine.file), version / engine.file)
        settings.append(f'cc_model_filenames {{ key: "{capability}" value: "{engine.file}" }}')
    settings.append(f'default_model_filename: "{engine.file}"')
    versions = " and ".join(sorted({engine.version for engine in plans.values()}))
    return settings, f"plans that need a Triton with TensorRT {versions}"


def _tensors(bundle: Bundle, graph: Graph) -> list[str]:
    formats, restored = bundle.manifest.formats, graph.size.times(bundle.manifest.scale)
    tensors = [
        ("input", "frame", "UINT8", formats.input_shape(graph.size)),
        ("output", "restored", "FP32" if formats.output == "tensor" else "UINT8", formats.output_shape(restored)),
        ("output", "finite", "INT32", (1,)),
    ]
    return [
        f'{side} {{ name: "{name}" data_type: TYPE_{kind} dims: {list(dims)} }}' for side, name, kind, dims in tensors
    ]
