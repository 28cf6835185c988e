"""The papers' tables as cited data, with this machine's measurements beside them."""

from __future__ import annotations

from pathlib import Path

from benchmarks import arguments
from runtime.errors import require, run_command


def main() -> None:
    require(*arguments.EXTRAS)
    from benchmarks.detecting.measuring import measure_detection
    from benchmarks.papers import cited, measured
    from benchmarks.report.results import Results
    from benchmarks.subjects.subject import open_subjects
    from runtime.media.pictures import Settings

    parser = arguments.new_parser("paper_tables", __doc__)
    add = parser.add_argument
    add("--quick", action="store_true", help="the smaller size and a few runs, without Histoformer")
    add("--checkpoint", nargs="+", action="extend", default=[], metavar="MODEL", help="trained weights, to be scored")
    add("--data", type=Path, metavar="DIR", help="holds any of sots-outdoor, nh-haze, outdoor-rain, snow100k, raindrop")
    arguments.add_timing_arguments(parser, seconds=10)
    arguments.add_detection_arguments(parser, required=False)
    args = parser.parse_args()
    if args.data and not args.data.is_dir():
        parser.error(f"--data {args.data} is not a folder")

    trained = open_subjects(["dark-channel", "dark-channel-sky", *args.checkpoint, "starter"])
    with Results(args.json, args.html) as results:
        models = measured.timed_subjects(trained, args.quick)
        sizes = measured.SIZES[:1] if args.quick else measured.SIZES
        times = [measured.running_times(models, size, args.threads, args.seconds, results) for size in sizes]
        scores = [results.add(measured.quality_table(table, args.data, trained, results)) for table in cited.QUALITY]
        plot = measured.quality_against_latency(times[0], scores[0])
        if plot:
            results.draw("Quality against latency", plot)
        results.add(measured.detection_table())
        if args.images:
            measure_detection(args, trained, Settings(), results)


if __name__ == "__main__":
    run_command(main)
