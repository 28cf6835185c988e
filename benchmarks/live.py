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

_NOTE = "The backend only waits, so these are the pipeline's figures and no network's. Age is from submit to get."
_NODE_NOTE = "From the node's callback to its call of publish, less the backend's time."


def main() -> None:
    parser = arguments.new_parser("live", __doc__)
    add = parser.add_argument
    add("--cameras", type=positive_int, default=6, help="each at 30 Hz; default: 6")
    add("--size", type=arguments.size, default="1080p", metavar="WxH", help="default: 1080p")
    add("--input-format", choices=get_args(InputFormat), default="nv12", help="default: nv12")
    add("--backend-ms", type=positive_float, nargs="+", default=[4, 6.1, 11], help="a frame; default: 4, 6.1 and 11")
    add("--deadline-ms", type=positive_float, default=50, help="default: 50")
    add("--seconds", type=positive_float, default=10, help="for each row; default: 10")
    add("--ros", action="store_true", help="instead, measure what the ROS 2 node adds to a frame")
    args = parser.parse_args()

    require(*arguments.EXTRAS)
    from benchmarks.report.results import Results
    from benchmarks.report.table import Table
    from benchmarks.timing.ros_node import node_overhead
    from benchmarks.timing.runtime_checks import small_bundle
    from benchmarks.timing.simulated_cameras import Load, run_cameras
    from runtime.restorer import Restorer

    with tempfile.TemporaryDirectory() as folder, Results(args.json, args.html) as results:
        bundle = small_bundle(Path(folder), args.size, Formats(args.input_format))
        frames = f"{args.input_format} at {args.size}"
        if args.ros:
            results.add(Table(f"The ROS 2 node: {frames}", _NODE_NOTE, [node_overhead(bundle, args.seconds)]))
            return
        cases = product(args.backend_ms, (False, True))
        loads = [Load(args.cameras, delay / 1000, args.deadline_ms / 1000, faults) for delay, faults in cases]
        with Restorer(bundle, "cpu") as restorer:
            rows = [run_cameras(restorer, load, args.seconds) for load in tqdm(loads, "Running cameras", leave=False)]
        results.add(Table(f"The live pipeline: {frames}, with a deadline of {args.deadline_ms:g} ms", _NOTE, rows))


if __name__ == "__main__":
    run_command(main)
