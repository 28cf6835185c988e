"""Set models' quality beside their engines' traffic and estimated time, at full size and at half of it."""

from __future__ import annotations

from pathlib import Path

from benchmarks import arguments
from export.request.request import DEFAULT_SIZE
from runtime.bundle.choices import LOWERINGS
from runtime.errors import require, run_command


def main() -> None:
    parser = arguments.new_parser("budget", __doc__)
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help=arguments.SOURCE_HELP)
    add("--pairs", type=Path, nargs="+", required=True, metavar="DIR", help="a set, or DEGRADED CLEAN")
    add("--size", type=arguments.size, default=DEFAULT_SIZE, metavar="WxH", help="of the engine; default: 1280x720")
    add("--sort", choices=LOWERINGS, default="sampled", help="default: sampled")
    add("--plot", type=Path, default=Path("budget.png"), metavar="FILE.png", help="default: budget.png")
    args = parser.parse_args()

    require(*arguments.EXTRAS)
    from benchmarks.report.results import Results
    from benchmarks.scoring.scores import readable_pairs, two_folders
    from benchmarks.scoring.trade_off import measure_trade_off, plot_trade_off
    from benchmarks.subjects.subject import open_subjects
    from export.engines.targets import toolchain_without_a_gpu

    toolchain_without_a_gpu()
    subjects = open_subjects(args.models)
    with Results(args.json, args.html) as results:
        pairs = readable_pairs(two_folders(args.pairs), results.faults)
        table = results.add(measure_trade_off(subjects, pairs, args.size, LOWERINGS[args.sort]))
        results.draw(table.title, plot_trade_off(table), args.plot)


if __name__ == "__main__":
    run_command(main)
