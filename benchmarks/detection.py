"""Score a detector on raw frames and on restored ones: errors and omissions, average confidence, and AP."""

from __future__ import annotations

from typing import get_args

from benchmarks import arguments
from runtime.errors import require, run_command
from runtime.fit import Fit


def main() -> None:
    parser = arguments.new_parser("detection", __doc__)
    parser.add_argument("sources", nargs="*", default=["starter"], metavar="MODEL|BUNDLE", help=arguments.SOURCE_HELP)
    parser.add_argument("--fit", choices=get_args(Fit), help="how a bundle takes a frame of a size that it lacks")
    arguments.add_detection_arguments(parser, required=True)
    args = parser.parse_args()

    require(*arguments.EXTRAS)
    from benchmarks.report.results import Results
    from benchmarks.scoring.detector import Detector, measure_detection, open_restorer

    opened = [open_restorer(source, args.fit) for source in args.sources]
    # By their whole paths, where two have one name.
    restorers = dict(
        opened if len(dict(opened)) == len(opened) else zip(args.sources, (x for _, x in opened), strict=True)
    )
    with Results(args.json, args.html) as results:
        folders = arguments.detection_folders(args)
        results.add(measure_detection(Detector(args.detector), restorers, folders, args.confidence, results))


if __name__ == "__main__":
    run_command(main)
