"""Score a detector on raw frames and on restored ones: errors and omissions, average confidence, and AP."""

from __future__ import annotations

from benchmarks import arguments
from runtime.errors import require, run_command


def main() -> None:
    parser = arguments.new_parser("detection", __doc__)
    arguments.add_models(parser, "MODEL|BUNDLE")
    arguments.add_fit(parser)
    arguments.add_detection_arguments(parser, required=True)
    args = parser.parse_args()

    require(*arguments.EXTRAS)
    from benchmarks.report.results import Results
    from benchmarks.scoring.detections import measure_detection
    from benchmarks.scoring.restorers import plain_restorers
    from benchmarks.subjects.subject import open_subjects
    from detection import open_detector

    restorers = plain_restorers(open_subjects(args.sources, takes="both"), args.fit)
    with Results(args.json, args.html) as results:
        measure_detection(
            open_detector(args.detector), restorers, arguments.detection_folders(args), args.confidence, results
        )


if __name__ == "__main__":
    run_command(main)
