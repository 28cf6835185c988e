"""Build a verified bundle from a checkpoint or an ONNX file; or have this GPU choose and add its engine."""

from __future__ import annotations

import argparse
from pathlib import Path

from export.engines.finishing import finish_bundle
from export.request.options import add_build_arguments, make_request
from runtime.bundle.folder import Bundle, is_bundle
from runtime.errors import require, run_command


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m export.build_engine", description=__doc__, argument_default=argparse.SUPPRESS
    )

    add = parser.add_argument
    add(
        "source",
        nargs="?",
        default="starter",
        metavar="CHECKPOINT|MODEL.onnx|BUNDLE",
        help="default: the starter weights",
    )
    add("--out", type=Path, metavar="DIR", help="the bundle to write")
    add_build_arguments(parser)
    return parser


def _unrecorded_faults(bundle: Bundle) -> list[str]:
    """What TensorRT would refuse in a bundle of format 1 or 2. Later formats list that in their manifest."""
    if bundle.manifest.tensorrt_faults is not None:
        return []
    from export.passes.classic_rules import tensorrt_faults
    from export.writing.graph_files import load_graph

    bundle.file(bundle.manifest.weights)  # Raises if the weights are missing or damaged.
    faults = []
    for graph in bundle.manifest.graphs:
        faults += tensorrt_faults(load_graph(bundle.file(graph.onnx)))
    return faults


def main() -> None:
    parser = _parser()
    options = vars(parser.parse_args())
    source = options.pop("source")
    if "out" not in options:
        if not is_bundle(source):
            parser.error(f"{source} is not a bundle; to build one from a checkpoint, give --out")
        others = sorted(set(options) - {"target", "tensorrt", "candidate"})
        if others:
            parser.error(f"{source} is a bundle, which takes no --{others[0].replace('_', '-')}")
        target, flavour, candidate = options.get("target"), options.get("tensorrt"), options.get("candidate")
        print(finish_bundle(Path(source), target, flavour, candidate, _unrecorded_faults(Bundle(source))))
        return
    request = make_request(source, options.pop("out"), options)

    require("build", "engine", "cpu")
    from export.build import build
    from export.writing.summary import summarise

    built = build(request)
    print(summarise(built.bundle, built.engines, request))


if __name__ == "__main__":
    run_command(main)
