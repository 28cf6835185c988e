"""List the kernels of a model's or a bundle's TensorRT engine, with no GPU, and estimate its time on each target."""

from __future__ import annotations

from typing import get_args

from benchmarks import arguments
from runtime.bundle.choices import LOWERINGS, Precision
from runtime.errors import require, run_command


def main() -> None:
    parser = arguments.new_parser("engine", __doc__)
    arguments.add_source_arguments(parser)
    add = parser.add_argument
    add("--size", type=arguments.size, action="append", metavar="WxH", help="default: the bundle's, else 1280x720")
    add("--precision", type=str.lower, choices=get_args(Precision), help="default: the bundle's, else fp16")
    add("--sort", choices=LOWERINGS, help="for a model; default: sampled")
    add("--no-stock", action="store_true", help="leave out the stock export, which can take minutes")
    arguments.add_plot(parser, "engine.png")
    args = parser.parse_args()

    require(*arguments.EXTRAS)
    from benchmarks.engines.listed import list_bundle, list_model, list_stock
    from benchmarks.engines.tables import engine_tables, plot_traffic
    from benchmarks.report.results import Results
    from benchmarks.subjects.subject import open_subjects
    from export.engines.targets import toolchain_without_a_gpu

    toolchain_without_a_gpu()
    subjects = open_subjects(args.sources, args.checkpoint, args.work_size, takes="both")
    if args.sort and any(subject.bundle for subject in subjects):
        parser.error("a bundle has its own lowering; --sort goes with a model")
    with Results(args.json, args.html) as results:
        engines = {}
        for subject in subjects:
            for size in subject.sizes(args.size):
                if subject.bundle:
                    ours = list_bundle(subject.bundle, size, args.precision)
                else:
                    ours = list_model(subject, size, LOWERINGS[args.sort or "sampled"], args.precision or "fp16")
                stock = [] if args.no_stock else [list_stock(subject, size, ours)]
                title = f"{subject.label} at {size}"
                engines[title] = ours
                for table in engine_tables(title, ours, *stock):
                    results.add(table)
        results.draw("Where the traffic goes", plot_traffic(engines), args.plot)


if __name__ == "__main__":
    run_command(main)
