"""Rewrite the sorts of any ONNX model, about pictures or not, into ones that TensorRT builds."""

from __future__ import annotations

import argparse
import re
from pathlib import Path

from runtime.errors import run_command


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    if not (match := re.fullmatch(r"(.+)[=:]\s*([1-9]\d*(?:\s*[xX×,]\s*[1-9]\d*)*)\s*", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not an input and its shape, such as points=1x50000x3")
    return match[1].strip(), tuple(map(int, re.findall(r"\d+", match[2])))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m export.lower_sorts", description=__doc__)
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL.onnx")
    add("--out", type=Path, required=True, metavar="FILE.onnx")
    add("--shape", type=_named_shape, action="append", default=[], metavar="NAME=AxBxC", help="fix a dynamic input")
    add("--ties", choices=("keep", "any"), default="keep", help="'any' halves the work; default: ONNX's order is kept")
    args = parser.parse_args()

    from export.sort_files import lower_file

    lowered = lower_file(args.model, args.out, dict(args.shape), keep_ties=args.ties == "keep")
    print(f"Wrote {args.out}. Lowered: {', '.join(lowered) or 'nothing; every sort is short already'}")


if __name__ == "__main__":
    run_command(main)
