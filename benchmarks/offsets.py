"""Put an approximate lowering through the gate with its samples at several other pixels. It needs trained weights."""

from __future__ import annotations

from benchmarks import arguments
from export.request.request import DEFAULT_SIZE
from runtime.arguments import positive_int
from runtime.bundle.choices import LOWERINGS
from runtime.errors import require, run_command


def main() -> None:
    parser = arguments.new_parser("offsets", __doc__)
    arguments.add_models(parser)
    parser.add_argument("--size", type=arguments.size, default=DEFAULT_SIZE, metavar="WxH", help="default: 1280x720")
    parser.add_argument("--count", type=positive_int, default=4, metavar="N", help="default: 4")
    parser.add_argument("--precision", choices=("fp32", "fp16"), default="fp32")
    parser.add_argument("--sort", choices=("coarse", "sampled"), default="sampled")
    args = parser.parse_args()

    require(*arguments.EXTRAS)
    from benchmarks.report.results import Results
    from benchmarks.scoring.margins import at_other_offsets
    from benchmarks.subjects.subject import open_subjects

    subjects = open_subjects(args.sources)
    with Results(args.json, args.html) as results:
        for subject in subjects:
            results.add(at_other_offsets(subject, args.size, LOWERINGS[args.sort], args.count, args.precision))


if __name__ == "__main__":
    run_command(main)
