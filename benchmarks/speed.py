"""The latency table of one network at one size."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch

import weather
from benchmarks.cases import EAGER, STOCK, baseline_cases, bundle_cases, our_cases
from benchmarks.subjects import Subject
from benchmarks.tables import Table
from benchmarks.timing import time_cases
from runtime.bundle import Bundle
from runtime.devices import find_gpus
from runtime.manifest import Precision
from runtime.sizes import Size


def measure_latency(
    subject: Subject | None,
    bundle: Bundle | None,
    size: Size,
    wanted: Collection[str],
    precisions: Sequence[Precision] | None,
    threads: int,
    seconds: float,
) -> Table:
    cases = list(baseline_cases(subject, size, wanted))
    note = f"{threads} threads, cases in turns, about {seconds:g} s each. Medians; p99 from 100 runs."
    if bundle:
        label, cases = bundle.path.name, [*cases, *bundle_cases(bundle, size)]
    else:
        assert subject is not None
        label, usual = subject.label, ("fp32", "fp16", "int8") if find_gpus() else ("fp32",)
        cases += our_cases(subject, size, wanted, precisions or usual)  # type: ignore[arg-type]
        note += " These graphs have not been through the gate; a bundle's have. INT8 is every layer that can take it."
    if subject and subject.work_size:
        note += f" Ours works at {subject.work_size}, and the baselines at full size."
    time_cases(cases, [weather.ordinary_scenes(*size)[0].frame] * len(cases), threads, seconds)
    rows = [case.figures() for case in cases]
    for column, baseline in (("times_eager", EAGER), ("times_stock", STOCK)):
        _add_ratios(rows, column, baseline)
    return Table(f"Latency of {label} at {size}", note, rows)


def _add_ratios(rows: list[dict[str, Any]], column: str, baseline: str) -> None:
    """Against the fastest run of that baseline on the same kind of device."""

    def on_cpu(row: dict[str, Any]) -> bool:
        return "(cpu)" in row["case"]

    timed = [row for row in rows if "frame_ms" in row]
    for row in timed:
        theirs = [x["frame_ms"] for x in timed if x["case"].startswith(baseline) and on_cpu(x) == on_cpu(row)]
        row[column] = round(min(theirs) / row["frame_ms"], 2) if theirs else None


def multiply_limit(threads: int) -> float:
    """The CPU's best rate in GFLOP/s, on a large matrix product or a large convolution."""
    torch.set_num_threads(threads)
    matrix, image, kernel = np.ones((1536, 1536), np.float32), torch.ones(1, 256, 64, 64), torch.ones(256, 256, 3, 3)
    works = {2 * 1536**3: lambda: matrix @ matrix, 2 * 62**2 * kernel.numel(): lambda: torch.conv2d(image, kernel)}
    rates = []
    for operations, work in works.items():
        for _ in range(20):
            start, _ = time.perf_counter(), work()
            rates.append(operations / (time.perf_counter() - start) / 1e9)
    return max(rates)
