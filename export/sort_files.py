"""The sort pass by itself, from one ONNX file to another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx_ir as ir

from calibration.graphs import name_of
from export.graph_files import IR_VERSION, OPSET
from export.onnx_files import fix_shapes, in_our_opset, read_model
from export.short_sorts import STABLE, long_sorts, shorten_sorts
from runtime.errors import ModelError
from runtime.files import replacing

#: The pass writes Split and Pad as they have been since this opset.
_OLDEST_OPSET = 13


def lower_file(source: Path, target: Path, shapes: Mapping[str, Sequence[int]], keep_ties: bool = True) -> list[str]:
    """Returns the names of the long sorts. The result is one file, with the source's inputs and outputs."""
    model = read_model(source)
    if target.exists() and target.samefile(source):
        raise ModelError(f"{target} is the model itself; give --out another file")
    _check_shapes(model, shapes)
    model = fix_shapes(in_our_opset(model) if model.opset_imports.get("", OPSET) < _OLDEST_OPSET else model, shapes)
    try:
        lowered = long_sorts(model)
        for node in lowered if keep_ties else ():
            node.metadata_props[STABLE] = "1"
        shorten_sorts(model)
    except ModelError as error:
        inputs = ", ".join(f"{value.name} {value.shape}" for value in model.graph.inputs)
        raise ModelError(f"{error}; fix them with --shape. They are: {inputs}") from error
    model.ir_version = max(model.ir_version, IR_VERSION)
    target.parent.mkdir(parents=True, exist_ok=True)
    with replacing(target) as partial:
        ir.save(model, partial, format="protobuf")
    return list(map(name_of, lowered))


def _check_shapes(model: ir.Model, shapes: Mapping[str, Sequence[int]]) -> None:
    own = {value.name: value.shape for value in model.graph.inputs}
    for name, shape in shapes.items():
        if name not in own:
            raise ModelError(f"the model has no input {name!r}; it has {', '.join(map(str, own))}")
        dims = list(own[name] or shape)
        if len(dims) != len(shape) or any(isinstance(a, int) and a != b for a, b in zip(dims, shape, strict=True)):
            raise ModelError(f"{name} has the shape {own[name]}, which {list(shape)} does not fit")
