"""Time one whole build, with no cached reference, and measure its memory."""

from __future__ import annotations

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.arguments import SOURCE_HELP
from benchmarks.report.machine import save_results
from benchmarks.timing.whole_build import time_build
from export.child_process import USER_ERRORS, run_in_child
from export.request.request import CHOICES, DEFAULT_GATE_FRAMES
from runtime.errors import run_command
from runtime.frames import parse_size


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.build_time", description=__doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL", help=SOURCE_HELP)
    parser.add_argument("--size", default="1280x720", metavar="WxH")
    parser.add_argument("--precision", choices=("fp16", "int8"), default="fp16")
    parser.add_argument("--sort", choices=CHOICES["sort"], default="auto")
    parser.add_argument("--gate-frames", type=int, default=DEFAULT_GATE_FRAMES, metavar="N")
    parser.add_argument("--frames", type=Path, metavar="DIR")
    parser.add_argument("--out", type=Path, metavar="DIR", help="keep the bundle here")
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = vars(parser.parse_args())
    models, json_file = options.pop("models"), options.pop("json")
    options["sizes"] = (parse_size(options.pop("size")),)
    if options["out"] and len(models) > 1:
        parser.error("--out keeps one bundle; give one model with it")

    from benchmarks.subjects.subject import labels_apart

    results = []
    for model, label in labels_apart(models).items():
        # Each build has its own process, since a process's peak of memory never falls again.
        with tempfile.TemporaryDirectory() as folder:
            figures = run_in_child(time_build, model, Path(folder), options, reraise=USER_ERRORS)
        results.append({"model": label, **figures})
        save_results(json_file, results)
        print(json.dumps(results[-1]), flush=True)


if __name__ == "__main__":
    run_command(main)
