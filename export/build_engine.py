"""Build a verified bundle from a checkpoint or an ONNX file; or have this GPU choose and add its engine."""

from __future__ import annotations

import argparse
from pathlib import Path

from export.engines.finishing import finish_bundle
from export.pipeline.request import CHOICES, DEFAULT_GATE_FRAMES, MOST_GATE_FRAMES, make_request
from runtime.arguments import positive_float, positive_int
from runtime.bundle.folder import Bundle, is_bundle
from runtime.errors import require, run_command


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m export.build_engine", description=__doc__, argument_default=argparse.SUPPRESS
    )

    def choose(option: str, help: str) -> None:
        parser.add_argument(option, type=str.lower, choices=CHOICES[option[2:].replace("-", "_")], help=help)

    add = parser.add_argument
    add(
        "source",
        nargs="?",
        default="starter",
        metavar="CHECKPOINT|MODEL.onnx|BUNDLE",
        help="default: the starter weights",
    )
    add("--out", type=Path, metavar="DIR", help="the bundle to write")
    add("--size", action="append", metavar="WxH", help="may be repeated; default: that of --frames, else 1280x720")
    choose("--target", "default: rtx3090; local is whichever GPU this machine has")
    choose("--tensorrt", "default: the one that can build for the target here")
    choose("--precision", "default: fp16, or fp32 for the cpu")
    choose("--sort", "default: auto, the fastest lowering that passes the gate")
    choose("--candidate", "make the engine from this graph; default: the fastest that passes on the GPU")
    add("--frames", type=Path, metavar="DIR|VIDEO", help="your own frames, for calibration and the gate")
    add("--keep-frames", action="store_true", help="store three of them in the bundle, in place of built-in goldens")
    add("--ground-truth", type=Path, metavar="DIR", help="clean frames that match --frames by name")
    add("--gate-frames", type=int, metavar="N", help=f"1 to {MOST_GATE_FRAMES}; default: {DEFAULT_GATE_FRAMES}")
    add("--max-loss", type=positive_float, metavar="DB", help="the PSNR that INT8 may cost; default: 0.3")
    add("--plan", type=Path, metavar="FILE", help="use this precision plan, such as a bundle's plan.json")
    choose("--input-format", "default: rgb")
    choose("--output-format", "default: bgr for bgr input, else rgb; tensor is float CHW")
    choose("--yuv-matrix", "default: bt601")
    choose("--yuv-range", "default: limited")
    add("--work-size", metavar="WxH", help="restore at this lower resolution; it changes the picture")
    add("--value-range", type=float, nargs=2, metavar=("BLACK", "WHITE"), help="of an ONNX model; default: 0 1")
    choose("--channel-order", "of an ONNX model; default: rgb")
    add("--size-multiple", type=positive_int, metavar="N", help="an ONNX model's sides must be a multiple of N")
    add("--stable-sorts", action="store_true", help="an ONNX model relies on the order of ties; twice the sorting")
    return parser


def _unrecorded_faults(bundle: Bundle) -> list[str]:
    """Formats 1 and 2 do not say whether a bundle for the CPU obeys TensorRT's rules, so its graphs are read."""
    if bundle.manifest.tensorrt_faults is not None:
        return []
    from export.passes.classic_rules import tensorrt_faults
    from export.pipeline.graph_files import load_graph

    bundle.file(bundle.manifest.weights)
    return [fault for graph in bundle.manifest.graphs for fault in tensorrt_faults(load_graph(bundle.file(graph.onnx)))]


def main() -> None:
    parser = _parser()
    options = vars(parser.parse_args())
    source = options.pop("source")
    if "out" not in options:
        if not is_bundle(source):
            parser.error(f"{source} is not a bundle; to build one from a checkpoint, give --out")
        if others := sorted(set(options) - {"target", "tensorrt", "candidate"}):
            parser.error(f"{source} is a bundle, which takes no --{others[0].replace('_', '-')}")
        chosen = options.get("target"), options.get("tensorrt"), options.get("candidate")
        print(finish_bundle(Path(source), *chosen, _unrecorded_faults(Bundle(source))))
        return
    request = make_request(source, **options)

    require("build", "engine", "cpu")
    from export.pipeline.build import build
    from export.pipeline.summary import summarise

    built = build(request)
    print(summarise(built.bundle, built.engines, request))


if __name__ == "__main__":
    run_command(main)
