"""An engine's kernels as tables (in all, by kind, by block, and as an estimate of its time) and as a plot."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks.engines.listed import Listed, Unlisted
from benchmarks.report.table import Table
from export.engines.kernels import KINDS, PRODUCTS, Kernel
from export.writing.estimate import GPUS

_TOTALS = (
    "From TensorRT-RTX's own list of the kernels that it built for an RTX 3090; none has run. Traffic is the size of "
    "every kernel's inputs, constants and outputs. It ignores the cache, and counts a gather's whole source and a "
    "scatter's whole map. Ours also converts 8-bit frames in and out."
)
_ESTIMATES = (
    "Estimates, not measurements: each kernel's traffic or arithmetic at the GPU's quoted peak, whichever is longer. "
    "Sorting and starting kernels count for nothing, so expect a real engine to be slower. A Jetson's TensorRT fuses "
    "in its own way."
)
_UNFUSED = (
    "A layer that writes FP32 leaves its dequantising to the next kernel. A quantiser is a kernel that writes INT8 and "
    "is no layer. This is TensorRT-RTX; classic TensorRT may fuse more."
)
#: The smallest blocks beyond this many share one bar.
_MOST_BARS = 16


def engine_tables(title: str, ours: Listed, *others: Listed | Unlisted) -> Iterator[Table]:
    listed = [engine for engine in (ours, *others) if isinstance(engine, Listed)]
    yield Table(f"The engine of {title}", _TOTALS, [_totals(engine) for engine in (ours, *others)])
    kinds = []
    for engine in listed:
        kernels = sorted(engine.cost.listing.kernels, key=lambda kernel: KINDS.index(kernel.kind))
        kinds += [
            {"engine": engine.name, **row} for row in _shares("kind", [(kernel.kind, kernel) for kernel in kernels])
        ]
    yield Table(f"Traffic by kind of kernel: {title}", "Copies only move or convert values.", kinds)
    yield Table(f"Traffic by block: {title}", f"{ours.name}.", _shares("block", ours.by_block()))
    unfused = _unfused_int8(ours)
    if unfused:
        yield Table(f"Where Q/DQ did not fuse: {title}", _UNFUSED, unfused)
    rows = [
        {"gpu": name, **{engine.name: float(f"{engine.cost.milliseconds(gpu):.3g}") for engine in listed}}
        for name, gpu in GPUS.items()
    ]
    yield Table(f"Estimated ms a frame: {title}", _ESTIMATES, rows)


def _totals(engine: Listed | Unlisted) -> dict[str, Any]:
    if isinstance(engine, Unlisted):
        return {"engine": engine.name, "note": engine.reason}
    listing = engine.cost.listing
    return {
        "engine": engine.name,
        "kernels": len(listing.kernels),
        "traffic_gb": round(listing.traffic / 1e9, 6),
        "gflop": round(sum(engine.cost.operations.values()) / 1e9, 3),
        "sorts_in_series": engine.sorts_in_series(),
        "activation_mb": round(listing.activation_bytes / 1e6, 3),
    }


def _shares(column: str, kernels: Iterable[tuple[str, Kernel]]) -> list[dict[str, Any]]:
    groups = defaultdict(list)
    for name, kernel in kernels:
        groups[name].append(kernel.traffic)
    total = sum(map(sum, groups.values()))
    return [
        {
            column: name,
            "kernels": len(sizes),
            "traffic_mb": round(sum(sizes) / 1e6, 3),
            "share": f"{sum(sizes) / total:.0%}",
        }
        for name, sizes in groups.items()
    ]


def _unfused_int8(engine: Listed) -> list[dict[str, Any]]:
    blocks: dict[str, Counter[str]] = defaultdict(Counter)
    for block, kernel in engine.by_block():
        if kernel.kind == PRODUCTS and "Int8" in kernel.reads:
            blocks[block].update(int8_layers=1, that_write_fp32=int("Float" in kernel.writes), quantisers=0)
        elif "Int8" in kernel.writes:
            blocks[block].update(int8_layers=0, that_write_fp32=0, quantisers=1)
    return [{"block": block, **counts} for block, counts in blocks.items()]


def plot_traffic(engines: Mapping[str, Listed]) -> Figure:
    """For each engine, a bar for each block, in the colours of the kinds of kernel."""
    figure = Figure(figsize=(9, 4.5 * len(engines)), layout="constrained")
    for axes, (title, engine) in zip(figure.subplots(len(engines), squeeze=False)[:, 0], engines.items(), strict=True):
        blocks: dict[str, Counter[str]] = defaultdict(Counter)
        for block, kernel in engine.by_block():
            blocks[block][kernel.kind] += kernel.traffic
        small = sorted(blocks, key=lambda block: -blocks[block].total())[_MOST_BARS:]
        if len(small) > 1:
            blocks[f"{len(small)} others"] = sum((blocks.pop(block) for block in small), Counter())
        ends = np.zeros(len(blocks))
        for kind in KINDS:
            sizes = np.array([traffic[kind] for traffic in blocks.values()]) / 1e6
            axes.barh(range(len(blocks)), sizes, left=ends, label=kind)
            ends += sizes
        axes.set_yticks(range(len(blocks)), list(blocks), parse_math=False)
        axes.set(xlabel="Traffic, MB a frame", xlim=(0, 1.03 * ends.max()))
        axes.set_title(f"{title}: {engine.name}", parse_math=False)
        axes.invert_yaxis()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(KINDS), frameon=False)
    return figure
