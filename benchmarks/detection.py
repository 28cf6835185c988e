"""Does your detector see more in restored frames than in raw ones, and than after CLAHE? With boxes, or without."""

from __future__ import annotations

from benchmarks import arguments
from runtime.arguments import add_video_arguments
from runtime.errors import require, run_command


def main() -> None:
    require(*arguments.EXTRAS)
    from benchmarks.detecting.measuring import measure_detection
    from benchmarks.report.results import Results
    from benchmarks.subjects.subject import open_subjects
    from runtime.media.pictures import Settings

    parser = arguments.new_parser("detection", __doc__)
    arguments.add_models(parser, "MODEL|BUNDLE")
    arguments.add_detection_arguments(parser, required=True)
    arguments.add_fit(parser)
    add_video_arguments(parser)
    args = parser.parse_args()

    settings = Settings(args.fit, smooth=args.smooth, every=args.every)
    with Results(args.json, args.html) as results:
        measure_detection(args, open_subjects(args.sources, takes="both"), settings, results)


if __name__ == "__main__":
    run_command(main)
