"""Run every check that this machine's GPU allows, and write one report. It needs no network."""

from __future__ import annotations

import argparse
import json
import os
import platform
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.gpu import kit
from benchmarks.gpu.checks import Check, all_checks, run_check
from benchmarks.report.machine import installed_versions
from export.code_hash import ROOT
from runtime.backends import devices
from runtime.errors import FairweatherError, require, run_command
from runtime.files import write_whole
from runtime.frames import parse_size

_PACKAGES = ("fairweather", "torch", "numpy", "cuda-bindings", "cupy", "tensorrt", "onnx", "polygraphy")


def check_this_machine(checks: Sequence[Check], seconds: float) -> dict[str, Any]:
    gpus, results = devices.find_gpus(), {}
    end = time.monotonic() + seconds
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
        "packages": installed_versions(_PACKAGES),
        "checks": results,
    }


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="scripts/check-gpu", description=__doc__)
    add = parser.add_argument
    add("--bundle", type=Path, help="try engines on a copy of this, and not on the starter")
    add("--kit", type=Path, metavar="DIR", help="take libraries and models from the pieces that --pack made")
    add("--only", action="append", metavar="TEXT", help="make the checks whose names hold this; may be repeated")
    add("--report", type=Path, default=Path("gpu-report.json"), help="default: gpu-report.json")
    add("--minutes", type=float, default=9.5, help="when to stop; default: 9.5")
    add = parser.add_argument_group("to pack a kit for a machine with no network").add_argument
    add("--pack", type=Path, metavar="DIR", help="write its pieces here, and check nothing")
    add("--model", action="append", metavar="CHECKPOINT", help="may be repeated; default: the starter")
    add("--size", default="640x360", metavar="WxH", help="default: 640x360")
    add("--python", default="3.12", metavar="VERSION", help="that machine's; default: 3.12")
    return parser


def _use_libraries(folder: Path) -> None:
    """Puts a kit's libraries ahead of this machine's own, here and in every check's process."""
    sys.path.insert(0, str(folder))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


def main() -> None:
    parser = _parser()
    args = parser.parse_args()
    if args.pack:
        require("build", "cpu", "engine")
        pieces = kit.pack(args.pack, args.model or ["starter"], parse_size(args.size), args.python)
        print(f"Wrote {len(pieces)} pieces. Copy {args.pack} and the checkout to the GPU, and give it as --kit")
        return
    if args.model:
        parser.error("--model goes with --pack")
    if args.bundle and not args.bundle.is_dir():
        parser.error(f"{args.bundle} is not a bundle")
    args.report.parent.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory() as workroom:
        models: list[Path] = []
        if args.kit:
            libraries, models = kit.unpack(args.kit, Path(workroom))
            _use_libraries(libraries)
        wanted = [text.lower() for text in args.only or [""]]
        checks = all_checks(args.bundle, models)
        checks = [check for check in checks if any(text in check.name.lower() for text in wanted)]
        if not checks:
            parser.error(f"no check's name holds {' or '.join(map(repr, args.only))}")
        report = check_this_machine(checks, 60 * args.minutes)
    text = json.dumps(report, indent=1)
    # Keep this machine's paths out of the report's tracebacks.
    for folder, name in ((ROOT, "CHECKOUT"), (Path(sys.prefix), "PYTHON"), (Path.home(), "HOME")):
        text = text.replace(f"{folder}/", f"{name}/") if folder.name else text
    write_whole(args.report, text.encode())
    counts = Counter(found["status"] for found in report["checks"].values())
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped. Report: {args.report}")
    if counts["failed"] or not counts["passed"]:
        raise FairweatherError("a check failed" if counts["failed"] else "nothing could be checked on this machine")


if __name__ == "__main__":
    run_command(main)
