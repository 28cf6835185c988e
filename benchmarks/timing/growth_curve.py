"""Time and memory against pixels. The sizes take turns, so that a drift of the machine bends no curve."""

from __future__ import annotations

import math
from collections.abc import Sequence

from matplotlib.figure import Figure, SubFigure

from benchmarks.report.table import Table
from benchmarks.subjects.graphs import our_graph, sample_frame
from benchmarks.subjects.subject import Subject
from benchmarks.timing.harness import ONNX, Case, time_cases
from runtime.bundle.choices import LEAN
from runtime.bundle.formats import Formats
from runtime.frames import Size


def measure_growth(subject: Subject, sizes: Sequence[Size], threads: int, seconds: float) -> Table:
    sizes = sorted(sizes, key=math.prod)
    graphs = {size: our_graph(subject, size, LEAN, "fp32", for_cpu=True) for size in sizes}
    cases = [Case(str(size), ONNX, (graphs[size], None, Formats())) for size in sizes]
    time_cases(cases, [sample_frame(size) for size in sizes], threads, seconds)
    rows = [{**case.figures(), "megapixels": math.prod(size) / 1e6} for case, size in zip(cases, sizes, strict=True)]
    note = f"Our sampled FP32 graph in ONNX Runtime on the CPU, with {threads} threads. Memory is the whole process's."
    return Table(f"Growth of {subject.label}", note, rows)


def plot_growth(tables: Sequence[Table]) -> Figure:
    figure = Figure(figsize=(9, 3.4 * len(tables)), layout="constrained")
    for panel, table in zip(figure.subfigures(len(tables), squeeze=False)[:, 0], tables, strict=True):
        _plot(panel, table)
    return figure


def _plot(figure: SubFigure, table: Table) -> None:
    rows = [row for row in table.rows if "frame_ms" in row]
    pixels = [row["megapixels"] for row in rows]
    time_axes, memory_axes = figure.subplots(1, 2)
    for axes, key, title in ((time_axes, "frame_ms", "Time, ms"), (memory_axes, "peak_mb", "Peak memory, MB")):
        axes.plot(pixels, [row[key] for row in rows], "o-", label="Measured")
        if rows:
            axes.axline((0, 0), (pixels[0], rows[0][key]), color="grey", linestyle="--", label="In proportion")
        axes.set(xlabel="Megapixels", ylabel=title, xlim=0, ylim=0)
        axes.legend()
    figure.suptitle(f"{table.title}, on the CPU", parse_math=False)
