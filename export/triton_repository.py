"""Write a bundle's models into a Triton Inference Server model repository."""

from __future__ import annotations

import argparse
import re
import shutil
import tempfile
from pathlib import Path

from runtime.backends.table import TENSORRTS
from runtime.bundle.folder import Bundle
from runtime.bundle.manifest import Graph
from runtime.errors import FairweatherError, run_command


def write_repository(bundle: Bundle, repository: Path, name: str) -> list[str]:
    """Adds the models to a repository, each whole or not at all, and returns a line about each."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", name):
        raise FairweatherError(f"{name!r} cannot name a model: use letters, digits, dots, dashes and underscores")
    models = {f"{name}_{graph.size}": graph for graph in bundle.manifest.graphs}
    taken = [model for model in models if (repository / model).exists()]
    if taken:
        raise FairweatherError(f"{repository / taken[0]} exists already; remove it, or choose another --name")
    repository.mkdir(parents=True, exist_ok=True)
    lines = []
    for model, graph in models.items():
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=repository) as workroom:
            version = Path(workroom, model, "1")
            version.mkdir(parents=True)
            settings, kind = _copy_files(bundle, graph, version)
            config = [f'name: "{model}"', "max_batch_size: 0", *_tensors(bundle, graph), *settings]
            (version.parent / "config.pbtxt").write_text("\n".join(config) + "\n")
            version.parent.rename(repository / model)
        lines.append(f"{repository / model}: {kind}")
    return lines


def _copy_files(bundle: Bundle, graph: Graph, version: Path) -> tuple[list[str], str]:
    # Triton tells GPUs apart by compute capability alone. Of two engines for one, the later built is taken.
    engines = {
        engine.compute_capability: engine for engine in graph.engines if TENSORRTS[engine.tensorrt].loads_in_triton
    }
    if not engines:
        # A graph with weights beside it is given to Triton as a folder.
        (version / "model.onnx").mkdir()
        shutil.copyfile(bundle.file(graph.onnx), version / "model.onnx" / "model.onnx")
        shutil.copyfile(bundle.file(bundle.manifest.weights), version / "model.onnx" / bundle.manifest.weights)
        return ['platform: "onnxruntime_onnx"'], "the ONNX graph, since the bundle has no classic TensorRT engine"
    settings = ['platform: "tensorrt_plan"', "instance_group [{ kind: KIND_GPU }]"]
    for capability, engine in engines.items():
        shutil.copyfile(bundle.file(engine.file), version / engine.file)
        settings.append(f'cc_model_filenames {{ key: "{capability}" value: "{engine.file}" }}')
    settings.append(f'default_model_filename: "{engine.file}"')
    versions = " and ".join(sorted({engine.version for engine in engines.values()}))
    return settings, f"engines that need a Triton with TensorRT {versions}"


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


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m export.triton_repository", description=__doc__)
    parser.add_argument("bundle", type=Path, metavar="BUNDLE")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new or existing repository")
    parser.add_argument("--name", default="fairweather", help="each model is called NAME_WxH")
    args = parser.parse_args()
    print("\n".join(write_repository(Bundle(args.bundle), args.out, args.name)))


if __name__ == "__main__":
    run_command(main)
