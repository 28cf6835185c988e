"""List the kernels of a model's or a bundle's TensorRT engine, with no GPU, and estimate its time on each target."""

from __future__ import annotations

from pathlib import Path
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
    add("--plot", type=Path, default=Path("engine.png"), metavar="FILE.png", help="default: engine.png")
    args = parser.parse_args()

    require(*arguments.EXTRAS)
    from benchmarks.engines import tables
    from benchmarks.engines.listed import list_bundle, list_model, list_stock
    from benchmarks.engines.plot import plot_traffic
    from benchmarks.report.results import Results
    from benchmarks.subjects.subject import open_entries
    from export.engines.targets import toolchain_without_a_gpu

    toolchain_without_a_gpu()
    entries, drawn = open_entries(args.sources, args.checkpoint, args.work_size), {}
    if args.sort and any(entry.bundle for entry in entries):
        parser.error("a bundle has its own lowering; --sort goes with a model")
    with Results(args.json, args.html) as results:
        for entry in entries:
            for size in entry.sizes(args.size):
                if entry.bundle:
                    ours = list_bundle(entry.bundle, size, args.precision)
                else:
                    assert entry.subject is not None
                    ours = list_model(entry.subject, size, LOWERINGS[args.sort or "sampled"], args.precision or "fp16")
                stock = [] if args.no_stock else [list_stock(entry.subject, size, ours)]
                drawn[title := f"{entry.label} at {size}"] = ours
                for table in tables.engine_tables(title, ours, *stock):
                    results.add(table)
        results.draw("Where the traffic goes", plot_traffic(drawn), args.plot)


if __name__ == "__main__":
    run_command(main)
