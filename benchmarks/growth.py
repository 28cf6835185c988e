"""Plot how our graph's time and memory grow with the pixels, from 360p to 1080p."""

from __future__ import annotations

from benchmarks import arguments
from runtime.errors import require, run_command
from runtime.frames import Size

_SIZES = (Size(640, 360), Size(960, 540), Size(1280, 720), Size(1920, 1080))


def main() -> None:
    parser = arguments.new_parser("growth", __doc__)
    arguments.add_models(parser)
    parser.add_argument("--size", type=arguments.size, action="append", metavar="WxH", help="in place of those four")
    arguments.add_plot(parser, "growth.png")
    arguments.add_timing_arguments(parser, seconds=15)
    args = parser.parse_args()

    require(*arguments.EXTRAS)
    from benchmarks.report.results import Results
    from benchmarks.subjects.subject import open_subjects
    from benchmarks.timing.growth_curve import measure_growth, plot_growth

    subjects, sizes = open_subjects(args.sources), args.size or _SIZES
    with Results(args.json, args.html) as results:
        tables = [results.add(measure_growth(subject, sizes, args.threads, args.seconds)) for subject in subjects]
        results.draw("Time and memory against pixels", plot_growth(tables), args.plot)


if __name__ == "__main__":
    run_command(main)
