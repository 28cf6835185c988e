"""Rewrite the sorts of any ONNX model, about pictures or not, into ones that TensorRT builds."""

from __future__ import annotations

import argparse
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from runtime.errors import ModelError, run_command
from runtime.files import replacing

#: The pass writes Split and Pad as they have been since this opset.
_OLDEST_OPSET = 13


def lower_file(source: Path, target: Path, shapes: Mapping[str, Sequence[int]], keep_ties: bool = True) -> list[str]:
    """Returns the names of the long sorts. The result is one file, with the source's inputs and outputs."""
    import onnx_ir as ir

    from export.passes.limits import IR_VERSION, OPSET
    from export.passes.shorten_sorts import STABLE, long_sorts, shorten_sorts
    from export.sources.onnx_files import fix_shapes, in_our_opset, read_model
    from onnx_graphs import name_of

    model = read_model(source)
    if target.exists() and target.samefile(source):
        raise ModelError(f"{target} is the model itself; give --out another file")
    _check_shapes({value.name: value.shape for value in model.graph.inputs}, shapes)
    if model.opset_imports.get("", OPSET) < _OLDEST_OPSET:
        model = in_our_opset(model)
    model = fix_shapes(model, shapes)
    try:
        lowered = long_sorts(model)
        if keep_ties:
            for node in lowered:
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


def _check_shapes(own: Mapping[Any, Any], shapes: Mapping[str, Sequence[int]]) -> None:
    for name, shape in shapes.items():
        if name not in own:
            raise ModelError(f"the model has no input {name!r}; it has {', '.join(map(str, own))}")
        declared = list(own[name] or shape)
        differs = any(isinstance(fixed, int) and fixed != asked for fixed, asked in zip(declared, shape, strict=False))
        if len(declared) != len(shape) or differs:
            raise ModelError(f"{name} has the shape {own[name]}, which {list(shape)} does not fit")


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    match = re.fullmatch(r"(.+)[=:]\s*([1-9]\d*(?:\s*[xX×,]\s*[1-9]\d*)*)\s*", text)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not an input and its shape, such as points=1x50000x3")
    return match[1].strip(), tuple(map(int, re.findall(r"\d+", match[2])))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m export.lower_sorts", description=__doc__)
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL.onnx")
    add("--out", type=Path, required=True, metavar="FILE.onnx")
    add("--shape", type=_named_shape, action="append", default=[], metavar="NAME=AxBxC", help="fix a dynamic input")
    add(
        "--ties",
        choices=("keep", "any"),
        default="keep",
        help="'any' halves the sorting; default: ONNX's order is kept",
    )
    args = parser.parse_args()

    lowered = lower_file(args.model, args.out, dict(args.shape), keep_ties=args.ties == "keep")
    print(f"Wrote {args.out}. Lowered: {', '.join(lowered) or 'nothing; every sort is short already'}")


if __name__ == "__main__":
    run_command(main)
