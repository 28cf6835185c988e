"""Run every check that this machine's GPU allows, and write one report. It needs no network."""

from __future__ import annotations

import argparse
import json
import platform
import sys
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from benchmarks.gpu.checks import Check, all_checks, run_check
from export.code_hash import ROOT
from runtime.backends import devices
from runtime.errors import FairweatherError, run_command
from runtime.files import write_whole

_PACKAGES = ("fairweather", "torch", "numpy", "cuda-bindings", "cupy", "tensorrt", "onnx", "polygraphy")


def check_this_machine(checks: Sequence[Check], seconds: float) -> dict[str, Any]:
    gpus, end, results = devices.find_gpus(), time.monotonic() + seconds, {}
    for index, check in enumerate(checks):
        print(f"{check.name}: ", end="", flush=True)
        # No check may take all that is left, unless it is the last.
        share = (end - time.monotonic()) * (1 if index == len(checks) - 1 else 2 / 3)
        found = run_check(check, share) if gpus else {"status": "skipped", "detail": "there is no NVIDIA GPU"}
        results[check.name] = found
        note = found["detail"].strip().splitlines()[-1] if "detail" in found else f"{found['seconds']} s"
        print(f"{found['status']} ({note})", flush=True)
    return {
        "gpus": [{key: value for key, value in asdict(gpu).items() if key != "uuid"} for gpu in gpus],
        "system": {"platform": platform.platform(), "python": platform.python_version()},
        "packages": {
            d.name: d.version for d in metadata.distributions() if (d.name or "").lower().startswith(_PACKAGES)
        },
        "checks": results,
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/check-gpu", description=__doc__)
    parser.add_argument("--bundle", type=Path, help="try engines on a copy of this, and not on the starter")
    parser.add_argument("--report", type=Path, default=Path("gpu-report.json"), help="default: gpu-report.json")
    parser.add_argument("--minutes", type=float, default=9.5, help="when to stop; default: 9.5")
    args = parser.parse_args()
    if args.bundle and not args.bundle.is_dir():
        parser.error(f"{args.bundle} is not a bundle")
    args.report.parent.mkdir(parents=True, exist_ok=True)

    report = check_this_machine(all_checks(args.bundle), 60 * args.minutes)
    text = json.dumps(report, indent=1)
    for folder, name in ((ROOT, "CHECKOUT"), (Path(sys.prefix), "PYTHON"), (Path.home(), "HOME")):  # In tracebacks.
        text = text.replace(f"{folder}/", f"{name}/") if folder.name else text
    write_whole(args.report, text.encode())
    counts = Counter(found["status"] for found in report["checks"].values())
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped. Report: {args.report}")
    if counts["failed"] or not counts["passed"]:
        raise FairweatherError("a check failed" if counts["failed"] else "nothing could be checked on this machine")


if __name__ == "__main__":
    run_command(main)
