"""The tables about a graph: its costs before and after, and where its time goes on this CPU."""

from __future__ import annotations

import json
import math
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx_ir as ir
import torch

from benchmarks.report.machine import CORES
from benchmarks.report.table import Table
from benchmarks.subjects.graphs import distinct_lowerings, our_graph, sample_frame, stock_graph
from benchmarks.subjects.subject import Subject
from benchmarks.timing.clock import seconds_of
from calibration.layers import multiply_accumulates
from export.passes.shorten_sorts import sorts
from export.sources.onnx_files import fix_shapes, read_model
from export.writing.graph_files import load_graph
from onnx_graphs import shape_of
from runtime.backends.onnx_backend import open_graph, options_for
from runtime.bundle.choices import COARSE, LOWERINGS
from runtime.frames import Size

_OPERATORS_SHOWN = 8


def operations(model: ir.Model) -> int:
    return 2 * sum(map(multiply_accumulates, model.graph))


def costs(model: ir.Model) -> dict[str, float]:
    read = sum(math.prod(shape_of(node.inputs[0])) for node in sorts(model))
    kept = sum(math.prod(shape_of(node.outputs[0])) for node in sorts(model))
    return {
        "millions_sorted": round(kept / 1e6, 1),
        "millions_scanned": round((read - kept) / 1e6, 1),
        "gflop": round(operations(model) / 1e9, 1),
    }


def cost_table(subject: Subject, size: Size) -> Table:
    stock = read_model(stock_graph(subject, size))
    graphs = {"stock": fix_shapes(stock, {stock.graph.inputs[0].name or "": (1, 3, size.height, size.width)})}
    for lowering in distinct_lowerings(subject, size, LOWERINGS, for_cpu=True):
        graphs[lowering.sort] = load_graph(our_graph(subject, size, lowering, "fp32", for_cpu=True))
    rows = [{"graph": name, **costs(model)} for name, model in graphs.items()]
    note = "The graphs that a CPU gets. Scanned values are read by a top-k and not kept."
    return Table(f"The graph of {subject.label} at {size}", note, rows)


def profile_table(subject: Subject, size: Size) -> Table:
    path, frame = our_graph(subject, size, COARSE, "fp32", for_cpu=True), sample_frame(size)
    with tempfile.TemporaryDirectory() as folder:
        options = options_for(path)
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/"
        options.intra_op_num_threads = CORES
        session = open_graph(path, None, options)
        for _ in range(2):
            session.run(None, {"frame": frame})
        profile = json.loads(Path(session.end_profiling()).read_text())
    events = [event for event in profile if event["name"].endswith("kernel_time")]
    spent: Counter[str] = Counter()
    for event in events[len(events) // 2 :]:  # The second run's, in microseconds.
        spent[event["args"]["op_name"]] += event["dur"]
    total, limit = spent.total(), _peak_gflops()
    rows = [
        {"operator": name, "ms": time // 1000, "share": f"{time / total:.0%}"}
        for name, time in spent.most_common(_OPERATORS_SHOWN)
    ]
    alone = operations(load_graph(path)) / limit / 1e6
    note = (
        f"One warm run of the fastest lowering, {total / 1000:.0f} ms in all. At this CPU's limit for matrix products, "
        f"{limit:.0f} GFLOP/s, its arithmetic alone would take {alone:.0f} ms: it is {total / 1000 / alone:.1f} times "
        "that."
    )
    return Table(f"Profile of {subject.label} at {size} on the CPU", note, rows)


def _peak_gflops() -> float:
    """The CPU's best rate in GFLOP/s, on a large matrix product or a large convolution."""
    torch.set_num_threads(CORES)
    matrix, image, kernel = np.ones((1536, 1536), np.float32), torch.ones(1, 256, 64, 64), torch.ones(256, 256, 3, 3)
    product_seconds = min(seconds_of(np.matmul, matrix, matrix) for _ in range(20))
    convolution_seconds = min(seconds_of(torch.conv2d, image, kernel) for _ in range(20))
    return max(2 * 1536**3 / product_seconds, 2 * 62**2 * kernel.numel() / convolution_seconds) / 1e9
