"""Where an engine's traffic goes: a bar for each block, in the colours of the kinds of kernel."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from benchmarks.engines.listed import Listed
from benchmarks.report.page import as_png
from export.engines.kernels import KINDS

#: The smallest blocks beyond this many share one bar.
_MOST_BARS = 16


def plot_traffic(engines: Mapping[str, Listed]) -> bytes:
    figure = Figure(figsize=(9, 4.5 * len(engines)), layout="constrained")
    for axes, (title, engine) in zip(figure.subplots(len(engines), squeeze=False)[:, 0], engines.items(), strict=True):
        blocks: dict[str, Counter[str]] = defaultdict(Counter)
        for block, kernel in engine.by_block():
            blocks[block][kernel.kind] += kernel.traffic
        if len(small := sorted(blocks, key=lambda block: -blocks[block].total())[_MOST_BARS:]) > 1:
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
    return as_png(figure)
