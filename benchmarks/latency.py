"""Time a model or a bundle on every backend that this machine has, beside PyTorch and the stock ONNX export."""

from __future__ import annotations

from typing import get_args

from benchmarks import arguments
from runtime.bundle.choices import Precision
from runtime.errors import require, run_command

_CASES = ("eager", "compile", "form", "stock", "exact", "sampled", "coarse")


def main() -> None:
    parser = arguments.new_parser("latency", __doc__)
    arguments.add_source_arguments(parser)
    arguments.add_timing_arguments(parser, seconds=30)
    add = parser.add_argument
    add("--size", type=arguments.size, action="append", metavar="WxH", help="default: the bundle's, else 1280x720")
    add("--cases", nargs="+", choices=_CASES, default=_CASES, help="default: all. The last three are our lowerings")
    add("--precision", nargs="+", type=str.lower, choices=get_args(Precision), help="default: fp32, or all on a GPU")
    args = parser.parse_args()

    require(*arguments.EXTRAS)
    from benchmarks.report.results import Results
    from benchmarks.subjects.subject import open_subjects
    from benchmarks.timing.latency_table import latency_table, measure_latency

    subjects = open_subjects(args.sources, args.checkpoint, args.work_size, takes="both")
    with Results(args.json, args.html) as results:
        for subject in subjects:
            for size in subject.sizes(args.size):
                cases = measure_latency(subject, size, args.cases, args.precision, args.threads, args.seconds)
                results.add(latency_table(cases, subject, size, args.threads, args.seconds))


if __name__ == "__main__":
    run_command(main)
