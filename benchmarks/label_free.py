"""Check the measures that need no boxes against the true gain in AP50, on sets that have boxes."""

from __future__ import annotations

from pathlib import Path

from benchmarks import arguments
from runtime.errors import require, run_command


def main() -> None:
    require(*arguments.EXTRAS)
    from benchmarks.detecting.agreement import check_measures
    from benchmarks.report.results import Results
    from benchmarks.subjects.subject import open_subjects
    from detection import detector_from
    from weather import KINDS

    parser = arguments.new_parser("label_free", __doc__)
    arguments.add_models(parser)
    add = parser.add_argument
    help = "a labelled set, after the synthetic weather that is most like it; may be repeated"
    add("--set", nargs=2, action="append", required=True, metavar=("WEATHER", "DIR"), help=help)
    add("--clear", type=Path, required=True, metavar="DIR", help="any clear frames, for the synthetic weather")
    arguments.add_detector(parser)
    args = parser.parse_args()
    for kind, _ in args.set:
        if kind not in KINDS:
            parser.error(f"{kind!r} is no weather; choose from {', '.join(KINDS)}")

    sets = [(kind, Path(folder)) for kind, folder in args.set]
    with Results(args.json, args.html) as results:
        check_measures(detector_from(args), open_subjects(args.sources), sets, args.clear, args.confidence, results)


if __name__ == "__main__":
    run_command(main)
