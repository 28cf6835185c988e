"""Build a verified bundle from a checkpoint; or, given a bundle, add the engine for this machine to it."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import get_args

from export.engines import finish_bundle
from export.request import DEFAULT_GATE_FRAMES, MOST_GATE_FRAMES, Request
from export.summary import summarise
from export.targets import TARGETS
from runtime.arguments import positive_float
from runtime.errors import run_command
from runtime.formats import Formats, InputFormat, OutputFormat, YuvMatrix, YuvRange
from runtime.manifest import Flavour, Precision
from runtime.sizes import parse_size

_FORMAT_OPTIONS = {
    "input_format": "input",
    "output_format": "output",
    "yuv_matrix": "yuv_matrix",
    "yuv_range": "yuv_range",
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m export.build_engine", description=__doc__, argument_default=argparse.SUPPRESS
    )

    def choose(option: str, choices: tuple[str, ...], help: str) -> None:
        parser.add_argument(option, type=str.lower, choices=choices, help=help)

    add = parser.add_argument
    add("source", nargs="?", default="starter", metavar="CHECKPOINT|BUNDLE", help="default: the starter weights")
    add("--out", type=Path, metavar="DIR", help="the bundle to write")
    add("--size", action="append", metavar="WxH", help="may be repeated; default: that of --frames, else 1280x720")
    choose("--target", TARGETS, "default: rtx3090; local is whichever GPU this machine has")
    choose("--tensorrt", get_args(Flavour), "default: the one that can build for the target here")
    choose("--precision", get_args(Precision), "default: fp16, or fp32 for the cpu")
    choose("--sort", ("auto", "exact", "sampled"), "default: auto, which is sampled wherever that passes the gate")
    add("--frames", type=Path, metavar="DIR|VIDEO", help="your own frames, for calibration and the gate")
    add("--ground-truth", type=Path, metavar="DIR", help="clean frames that match --frames by name")
    add("--gate-frames", type=int, metavar="N", help=f"1 to {MOST_GATE_FRAMES}; default: {DEFAULT_GATE_FRAMES}")
    add("--max-loss", type=positive_float, metavar="DB", help="the PSNR that INT8 may cost; default: 0.3")
    add("--plan", type=Path, metavar="FILE", help="use this precision plan, such as a bundle's plan.json")
    choose("--input-format", get_args(InputFormat), "default: rgb")
    choose("--output-format", get_args(OutputFormat), "default: bgr for bgr input, else rgb; tensor is float CHW")
    choose("--yuv-matrix", get_args(YuvMatrix), "default: bt601")
    choose("--yuv-range", get_args(YuvRange), "default: limited")
    return parser


def main() -> None:
    parser = _parser()
    options = vars(parser.parse_args())
    source = options.pop("source")
    if Path(source).is_dir() and (source != "starter" or "out" not in options):
        if others := sorted(set(options) - {"target", "tensorrt"}):
            parser.error(
                f"{source} is a folder, so it is taken as a bundle, which takes no --{others[0].replace('_', '-')}"
            )
        finish_bundle(Path(source), options.get("target"), options.get("tensorrt"))
        return
    if "out" not in options:
        parser.error(f"{source} is not a bundle; to build one from a checkpoint, give --out")
    if options.get("input_format") == "bgr":
        options.setdefault("output_format", "bgr")
    chosen = {field: options.pop(option) for option, field in _FORMAT_OPTIONS.items() if option in options}
    if not (formats := Formats(**chosen)).is_yuv and {"yuv_matrix", "yuv_range"} & set(chosen):
        parser.error("--yuv-matrix and --yuv-range need a YUV --input-format")
    sizes = tuple(map(parse_size, options.pop("size", ())))

    from export.build import build

    print(summarise(build(Request(checkpoint=source, sizes=sizes, formats=formats, **options)).bundle))


if __name__ == "__main__":
    run_command(main)
