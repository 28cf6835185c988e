"""Check a bundle against its goldens on this machine."""

from __future__ import annotations

import argparse
import json
import platform
from contextlib import closing, suppress
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from tqdm import tqdm

from runtime.arguments import add_bundle_arguments, positive_float
from runtime.backends.checks import BLIND, check_goldens, time_runner
from runtime.backends.choice import open_backend
from runtime.backends.field_runner import check_step
from runtime.backends.interface import Backend
from runtime.bundle.field_steps import STEPS, Layout, step_goldens_file
from runtime.bundle.folder import Bundle
from runtime.bundle.goldens import load_goldens
from runtime.bundle.manifest import Graph
from runtime.bundle.parity import room_in
from runtime.errors import ParityError, run_command
from runtime.files import write_whole

_PACKAGES = ("fairweather", "numpy", "onnxruntime", "onnxruntime-gpu", "cuda-bindings")


def measure_bundle(bundle: Bundle, backend_name: str, device: int, seconds: float) -> dict[str, Any]:
    """Checks every file and every golden, whatever has passed before; then times each size for about `seconds`."""
    manifest = bundle.manifest
    bundle.file(manifest.weights)
    for graph in (graph for candidate in manifest.candidates.values() for graph in candidate.graphs):
        for name in (graph.onnx, *(file for engine in graph.engines for file in engine.files)):
            bundle.file(name)
    for name in manifest.field_files:
        bundle.file(name)
    with closing(open_backend(bundle, backend_name, device)) as backend:
        served = backend.candidate
        sizes = {str(graph.size): _measure_graph(bundle, graph, backend, seconds) for graph in served.graphs}
    has_breach = any(golden["breaches"] for size in sizes.values() for golden in size["goldens"])
    has_breach |= any(size["field_breaches"] for size in sizes.values())
    return {
        "passed": not has_breach and not any(graph.is_blind for graph in served.graphs),
        "bundle": manifest.model_dump(
            include={"network", "checkpoint_sha256", "terms", "precision", "sort", "formats"}
        ),
        "served": served.model_dump(exclude={"graphs"}),
        "backend": {"name": backend.kind.name, "version": backend.version},
        "gpu": backend.gpu and {key: value for key, value in asdict(backend.gpu).items() if key != "uuid"},
        "system": {"platform": platform.platform(), "python": platform.python_version(), **_versions()},
        "sizes": sizes,
    }


def _measure_graph(bundle: Bundle, graph: Graph, backend: Backend, seconds: float) -> dict[str, Any]:
    with closing(backend.open_runner(graph)) as runner:
        checks = tqdm(check_goldens(bundle, graph, runner), str(graph.size), len(graph.goldens), unit="frame")
        return {
            "file": backend.file(graph),
            "proved_by_the_build": str(graph.proof),
            "goldens": [
                {
                    "name": check.golden.name,
                    "result": check.result,
                    "budget": check.golden.device_budget,
                    "room_db": round(room_in(check.result, check.golden.device_budget), 2),
                    "breaches": check.breaches,
                    "blind": check.golden.blind or graph.is_blind,
                }
                for check in checks
            ],
            "field_breaches": _field_breaches(bundle, graph, backend) if backend.has_steps else None,
            "cuda_graph": runner.uses_cuda_graph,
            "latency_ms": time_runner(runner, load_goldens(bundle, graph)[0][0], seconds) if seconds else None,
        }


def _field_breaches(bundle: Bundle, graph: Graph, backend: Backend) -> list[str]:
    layout = Layout(bundle.manifest.formats, graph.size, bundle.manifest.scale)
    goldens, expected = load_goldens(bundle, graph), bundle.read(step_goldens_file(graph.size))
    breaches = []
    for name in STEPS:
        with closing(backend.open_step(layout, name)) as step:
            try:
                check_step(step, name, layout, goldens, expected)
            except ParityError as error:
                breaches.append(str(error))
    return breaches


def _versions() -> dict[str, str]:
    versions = {}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m runtime.verify", description=__doc__)
    add_bundle_arguments(parser)
    parser.add_argument("--report", type=Path, metavar="FILE", help="also time it, and write all figures as JSON")
    parser.add_argument("--seconds", type=positive_float, default=10, help="how long to time each size; default: 10")
    args = parser.parse_args()

    report = measure_bundle(Bundle(args.bundle), args.backend, args.device, args.seconds if args.report else 0)
    if args.report:
        args.report.parent.mkdir(parents=True, exist_ok=True)
        write_whole(args.report, json.dumps(report, indent=1).encode())
    place = report["gpu"]["name"] if report["gpu"] else "ONNX Runtime; no engine was run"
    print(f"Backend: {report['backend']['name']} {report['backend']['version']} ({place})")
    print(f"Graph: {report['served']['name']}, in {report['served']['precision'].upper()}")
    if report["bundle"]["terms"]:
        print(f"Terms: {report['bundle']['terms']}")
    breaches = []
    for size, found in report["sizes"].items():
        print(f"{size} runs {found['file']}")
        for golden in found["goldens"]:
            figures = f"{golden['result']['psnr']:.2f} dB, budget {golden['budget']['psnr']:.2f}"
            verdict = "FAILED" if golden["breaches"] else "proves nothing on" if golden["blind"] else "passed"
            print(f"{size} {verdict} {golden['name']}: {figures}")
            breaches += [f"{size} {breach}" for breach in golden["breaches"]]
        shown = sum(not (golden["breaches"] or golden["blind"]) for golden in found["goldens"])
        print(f"{size} matches the reference here on {shown} of {len(found['goldens'])} stored frames")
        print(f"{size} was found by its build to be {found['proved_by_the_build']}")
        if found["field_breaches"] is None:
            print(f"{size} has no field here, so its video is neither smoothed nor carried")
        else:
            print(f"{size} {'FAILED' if found['field_breaches'] else 'passed'} the field's {len(STEPS)} steps")
            breaches += found["field_breaches"]
        latency = found["latency_ms"]
        if latency:
            print(f"{size} takes {latency['p50']:.2f} ms, the median of {latency['runs']} runs")
    if breaches:
        command = Bundle(args.bundle).finishing_command("local")
        way_on = f". To have this GPU choose a graph that passes, run: {command}" if report["gpu"] else ""
        raise ParityError("; ".join(breaches) + way_on)
    if not report["passed"]:
        raise ParityError(f"{args.bundle} is not proved: {BLIND}")


if __name__ == "__main__":
    run_command(main)
