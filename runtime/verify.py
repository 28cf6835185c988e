"""Check a bundle against its goldens on this machine."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from runtime.arguments import add_bundle_arguments, positive_float
from runtime.bundle import Bundle
from runtime.device_report import measure_bundle
from runtime.errors import ParityError, run_command
from runtime.files import write_whole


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
    breaches = []
    for size, found in report["sizes"].items():
        for golden in found["goldens"]:
            figures = f"{golden['result']['psnr']:.2f} dB, budget {golden['budget']['psnr']:.2f}"
            print(f"{size} {'FAILED' if golden['breaches'] else 'passed'} {golden['name']}: {figures}")
            breaches += [f"{size} {breach}" for breach in golden["breaches"]]
        if latency := found["latency_ms"]:
            print(f"{size} takes {latency['p50']:.2f} ms, the median of {latency['runs']} runs")
    if breaches:
        raise ParityError("; ".join(breaches))


if __name__ == "__main__":
    run_command(main)
