"""Saving the graphs of all candidates and sizes, with their weights once in a file beside them."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import onnx_ir as ir

from export.passes.limits import IR_VERSION
from onnx_graphs import inputs_of
from runtime.frames import Size

WEIGHTS = "weights.bin"
#: Constants of fewer bytes stay in the graph, as TensorRT needs its shapes to.
_SMALLEST_EXTERNAL = 1024
_ALIGNMENT = 64


def graph_file(size: Size, fallback: str | None = None) -> str:
    return f"{size}.{fallback}.onnx" if fallback else f"{size}.onnx"


def save_graphs(models: Mapping[str, ir.Model], folder: Path) -> None:
    offsets: dict[tuple[bytes, int], int] = {}
    with (folder / WEIGHTS).open("wb") as weights:
        for file_name, original in models.items():
            model, seen = original.clone(), Counter[bytes]()
            for name, value in model.graph.initializers.items():
                tensor = value.const_value
                if tensor is None or tensor.nbytes < _SMALLEST_EXTERNAL:
                    continue
                content = tensor.tobytes()
                # Equal weights share their bytes between graphs, never within one: TensorRT knows them by address.
                digest = hashlib.sha256(content).digest()
                seen[digest] += 1
                key = (digest, seen[digest])
                if key not in offsets:
                    offsets[key] = weights.tell()
                    weights.write(content + bytes(-len(content) % _ALIGNMENT))
                value.const_value = ir.ExternalTensor(
                    WEIGHTS,
                    offsets[key],
                    len(content),
                    tensor.dtype,
                    shape=ir.Shape(tensor.shape.numpy()),
                    name=name,
                )
            for node in model.graph:
                node.metadata_props.clear()
            model.ir_version, model.producer_name, model.producer_version = IR_VERSION, "fairweather", None
            ir.save(model, folder / file_name)
    for file_name, original in models.items():
        if _contents(load_graph(folder / file_name)) != _contents(original):
            raise OSError(f"{folder / file_name} does not read back as it was written")


def _contents(model: ir.Model) -> object:
    nodes = [(node.op_type, [x.name for x in inputs_of(node)], len(node.attributes)) for node in model.graph]
    weights = {
        name: x.const_value.tobytes() for name, x in model.graph.initializers.items() if x.const_value is not None
    }
    return nodes, weights


def load_graph(path: Path) -> ir.Model:
    return ir.external_data.load_to_model(ir.load(path, format="protobuf"))
