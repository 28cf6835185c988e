"""Plot how our graph's time and memory grow with the pixels, from 360p to 1080p."""

from __future__ import annotations

from pathlib import Path

from benchmarks import arguments
from runtime.errors import require, run_command
from runtime.files import write_whole
from runtime.frames import Size

_SIZES = (Size(640, 360), Size(960, 540), Size(1280, 720), Size(1920, 1080))


def main() -> None:
    parser = arguments.new_parser("growth", __doc__)
    parser.add_argument("source", nargs="?", default="starter", metavar="MODEL", help=arguments.SOURCE_HELP)
    parser.add_argument("--size", type=arguments.size, action="append", metavar="WxH", help="in place of those four")
    parser.add_argument("--plot", type=Path, default=Path("growth.png"), metavar="FILE.png", help="default: growth.png")
    arguments.add_timing_arguments(parser, seconds=15)
    args = parser.parse_args()

    require(*arguments.EXTRAS)
    from benchmarks.report.results import Results
    from benchmarks.subjects.subject import open_subject
    from benchmarks.timing.growth_curve import measure_growth, plot_growth

    with Results(args.json, args.html) as results:
        table = results.add(measure_growth(open_subject(args.source), args.size or _SIZES, args.threads, args.seconds))
        results.plots[table.title] = plot = plot_growth(table)
        args.plot.parent.mkdir(parents=True, exist_ok=True)
        write_whole(args.plot, plot)


if __name__ == "__main__":
    run_command(main)
