"""The latency table of one network at one size."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, get_args

import weather
from benchmarks.report.table import Table
from benchmarks.subjects.subject import Entry, Subject
from benchmarks.timing.cases import baseline_cases, bundle_cases, our_cases
from benchmarks.timing.harness import Case, time_cases
from runtime.backends.devices import find_gpus
from runtime.bundle.choices import Precision
from runtime.bundle.folder import Bundle
from runtime.frames import Size


def measure_latency(
    subject: Subject | None,
    bundle: Bundle | None,
    size: Size,
    wanted: Collection[str],
    precisions: Sequence[Precision] | None,
    threads: int,
    seconds: float,
) -> list[Case]:
    cases = list(baseline_cases(subject, size, wanted))
    if bundle:
        cases += bundle_cases(bundle, size)
    elif subject:
        cases += our_cases(subject, size, wanted, precisions or get_args(Precision)[: 3 if find_gpus() else 1])
    time_cases(cases, [weather.ordinary_scenes(*size)[0].frame] * len(cases), threads, seconds)
    return cases


def latency_rows(cases: Sequence[Case]) -> list[dict[str, Any]]:
    """Each case's figures, and its speed against the fastest run of each baseline on the same kind of device."""

    def times(baseline: str, case: Case) -> float | None:
        theirs = [x.frame_ms for x in cases if x.frame_ms and (x.kind, x.on_gpu) == (baseline, case.on_gpu)]
        return round(min(theirs) / case.frame_ms, 2) if theirs and case.frame_ms else None

    return [{**x.figures(), "times_eager": times("eager", x), "times_stock": times("stock", x)} for x in cases]


def latency_table(cases: Sequence[Case], entry: Entry, size: Size, threads: int, seconds: float) -> Table:
    label, subject, bundle = entry
    note = f"{threads} threads, cases in turns, about {seconds:g} s each. Medians; p99 from 100 runs."
    if not bundle:
        note += " These graphs have not been through the gate; a bundle's have. INT8 is every layer that can take it."
    if subject and subject.work_size:
        note += f" Ours works at {subject.work_size}, and the baselines at full size."
    return Table(f"Latency of {label} at {size}", note, latency_rows(cases))
