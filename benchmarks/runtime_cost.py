"""Measure the runtime's own costs on the CPU: overhead, import time, a soak with faults, and long files."""

from __future__ import annotations

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.report.machine import save_results
from export.child_process import USER_ERRORS, run_in_child
from runtime.arguments import add_topic_argument
from runtime.errors import run_command


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.runtime_cost", description=__doc__)
    parser.add_argument("--video", type=Path, metavar="FILE")
    parser.add_argument("--recording", type=Path, action="append", default=[], metavar="FILE", help="may be repeated")
    add_topic_argument(parser)
    parser.add_argument("--json", type=Path, metavar="FILE")
    args = parser.parse_args()

    from benchmarks.timing import runtime_checks as checks

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        results = {
            "import_seconds": checks.import_seconds(),
            # The soak has a process without PyTorch, as a vehicle does: beside its memory, a leak would look small.
            "soak": run_in_child(checks.soak, checks.small_bundle(folder, checks.SMALL), reraise=USER_ERRORS),
            "overhead": checks.overhead(checks.small_bundle(folder, checks.HD)),
            "video": args.video and checks.streaming(args.video, folder, ()),
            "recordings": [row for path in args.recording for row in checks.streaming(path, folder, args.topic)],
        }
    save_results(args.json, results)
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    run_command(main)
