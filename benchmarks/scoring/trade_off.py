"""Quality against the engine's traffic."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter
from tqdm import tqdm

from benchmarks.engines.listed import list_model
from benchmarks.report.table import Table
from benchmarks.subjects.subject import Subject
from export.writing.estimate import GPUS
from networks import restore_frame
from runtime.bundle.choices import Lowering
from runtime.bundle.parity import psnr
from runtime.errors import FrameError
from runtime.frames import Size
from runtime.media.interface import FrameSource

_NOTE = (
    "PSNR is the reference's, in 8 bits, on each pair at its own size or at half of it. The engine is in FP16, with "
    "no gate. The times, in ms, are estimates and not measurements."
)


def measure_trade_off(
    subjects: Sequence[Subject], pairs: Mapping[Size, FrameSource], size: Size, lowering: Lowering
) -> Table:
    if not pairs:
        raise FrameError("no pair of frames could be read")
    rows: list[dict[str, Any]] = []
    for whole in subjects:
        for halved in (False, True):
            scores = []
            for pair_size, source in tqdm(pairs.items(), whole.label, unit="size", leave=False):
                network = _working_on(whole, pair_size, halved).at(pair_size)
                for item in source.read(range(len(source))):
                    assert item.clean is not None
                    scores.append(psnr(restore_frame(network, item.frame), item.clean))
            subject = _working_on(whole, size, halved)
            engine = list_model(subject, size, lowering, "fp16")
            rows.append(
                {"model": whole.label, "works_at": str(subject.work_size or size), "engine": engine.name}
                | {"psnr": round(fmean(scores), 4), "traffic_gb": round(engine.cost.listing.traffic / 1e9, 6)}
                | {name: float(f"{engine.cost.milliseconds(gpu):.2g}") for name, gpu in GPUS.items()}
            )
    return Table(f"Quality on {sum(map(len, pairs.values()))} pairs, and the engine at {size}", _NOTE, rows)


def _working_on(subject: Subject, size: Size, halved: bool) -> Subject:
    return replace(subject, work_size=Size(size.width // 2, size.height // 2)) if halved else subject


def plot_trade_off(table: Table) -> Figure:
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    marks, labels = [], []
    for label, rows in groupby(table.rows, lambda row: row["model"]):
        traffic, quality = zip(*((row["traffic_gb"], row["psnr"]) for row in rows), strict=True)
        (line,) = axes.plot(traffic, quality, marker="o", markerfacecolor="white")
        marks += axes.plot(traffic[0], quality[0], marker="o", color=line.get_color())
        labels.append(label)
    for text in axes.legend(marks, labels, loc="lower right").get_texts():
        text.set_parse_math(False)
    axes.set(title=table.title, xscale="log", ylabel="PSNR, dB")
    axes.set_xlabel("Traffic, GB a frame. Filled: at full size; hollow: at half of it")
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter=FormatStrFormatter("%g"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)
    return figure
