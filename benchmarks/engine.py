"""List the kernels of a model's or a bundle's TensorRT engine, with no GPU, and estimate its time on each target."""

from __future__ import annotations

from pathlib import Path
from typing import get_args

from benchmarks import arguments
from runtime.bundle.choices import LOWERINGS, Precision
from runtime.errors import require, run_command
from runtime.files import write_whole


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
    from benchmarks.subjects.subject import open_arguments
    from export.engines.targets import toolchain_without_a_gpu
    from export.pipeline.request import DEFAULT_SIZE

    toolchain_without_a_gpu()
    subject, bundle = open_arguments(args)
    if bundle and args.sort:
        parser.error("a bundle has its own lowering; --sort goes with a model")
    sizes = args.size or ([graph.size for graph in bundle.manifest.graphs] if bundle else [DEFAULT_SIZE])
    label, drawn = subject.label if subject else Path(args.source).name, {}
    with Results(args.json, args.html) as results:
        for size in dict.fromkeys(sizes):
            if bundle:
                ours = list_bundle(bundle, size, args.precision)
            else:
                assert subject is not None
                ours = list_model(subject, size, LOWERINGS[args.sort or "sampled"], args.precision or "fp16")
            stock = [] if args.no_stock else [list_stock(subject, size, ours)]
            drawn[title := f"{label} at {size}"] = ours
            for table in tables.engine_tables(title, ours, *stock):
                results.add(table)
        results.plots["Where the traffic goes"] = plot = plot_traffic(drawn)
        args.plot.parent.mkdir(parents=True, exist_ok=True)
        write_whole(args.plot, plot)
        print(f"\nDrew {args.plot}")


if __name__ == "__main__":
    run_command(main)
