"""Count what a model's graph sorts and computes, against the stock export; and show where a CPU's time goes."""

from __future__ import annotations

from benchmarks import arguments
from export.request.request import DEFAULT_SIZE
from runtime.errors import require, run_command


def main() -> None:
    parser = arguments.new_parser("graph", __doc__)
    arguments.add_models(parser)
    parser.add_argument("--size", type=arguments.size, default=DEFAULT_SIZE, metavar="WxH", help="default: 1280x720")
    parser.add_argument("--profile", action="store_true", help="also run it on the CPU, and show where the time goes")
    args = parser.parse_args()

    require(*arguments.EXTRAS)
    from benchmarks.report.results import Results
    from benchmarks.subjects.subject import open_subjects
    from benchmarks.timing import graph_tables

    subjects = open_subjects(args.sources)
    with Results(args.json, args.html) as results:
        for subject in subjects:
            results.add(graph_tables.cost_table(subject, args.size))
            if args.profile:
                results.add(graph_tables.profile_table(subject, args.size))


if __name__ == "__main__":
    run_command(main)
