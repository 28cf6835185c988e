"""Run simulated cameras through the live pipeline, under and over a backend's capacity, with and without faults."""

from __future__ import annotations

import tempfile
from itertools import product
from pathlib import Path
from typing import get_args

from tqdm import tqdm

from benchmarks import arguments
from runtime.arguments import positive_float, positive_int
from runtime.bundle.formats import Formats, InputFormat
from runtime.errors import require, run_command

_NOTE = "The network only waits, so these are the pipeline's figures. Age is from submit to get."
_NODE_NOTE = "From the node's callback to its call of publish, less the backend's time."


def main() -> None:
    parser = arguments.new_parser("live", __doc__)
    add = parser.add_argument
    add("--cameras", type=positive_int, default=6, help="each at 30 Hz; default: 6")
    add("--size", type=arguments.size, default="1080p", metavar="WxH", help="default: 1080p")
    add("--input-format", choices=get_args(InputFormat), default="nv12", help="default: nv12")
    add("--backend-ms", type=positive_float, nargs="+", default=[4, 8.33, 16.7], help="a frame; default: 4, 8.33, 16.7")
    add(
        "--step-ms", type=positive_float, help="the field's steps only wait this long too; default: they run on the CPU"
    )
    add("--deadline-ms", type=positive_float, default=50, help="default: 50")
    add("--seconds", type=positive_float, default=10, help="for each row; default: 10")
    add("--ros", action="store_true", help="instead, measure what the ROS 2 node adds to a frame")
    args = parser.parse_args()

    require(*arguments.EXTRAS)
    from benchmarks.report.results import Results
    from benchmarks.report.table import Table
    from benchmarks.timing.delayed_backend import Delays
    from benchmarks.timing.ros_node import node_overhead
    from benchmarks.timing.runtime_checks import small_bundle
    from benchmarks.timing.simulated_cameras import run_cameras

    with tempfile.TemporaryDirectory() as folder, Results(args.json, args.html) as results:
        bundle = small_bundle(Path(folder), args.size, Formats(args.input_format))
        frames = f"{args.input_format} at {args.size}"
        if args.ros:
            results.add(Table(f"The ROS 2 node: {frames}", _NODE_NOTE, [node_overhead(bundle, args.seconds)]))
            return
        deadline, step = args.deadline_ms / 1000, args.step_ms and args.step_ms / 1000
        cases = [Delays(ms / 1000, step, stall) for ms, stall in product(args.backend_ms, (None, 3 * deadline))]
        rows = [
            run_cameras(bundle, delays, args.cameras, deadline, args.seconds)
            for delays in tqdm(cases, "Running cameras", leave=False)
        ]
        steps = f"Each of the field's steps waits {args.step_ms:g} ms." if step else "The field's steps run on the CPU."
        title = f"The live pipeline: {args.cameras} cameras, {frames}, with a deadline of {args.deadline_ms:g} ms"
        results.add(Table(title, f"{_NOTE} {steps}", rows))


if __name__ == "__main__":
    run_command(main)
