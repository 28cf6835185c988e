"""Whether the lean samples pass the gate by their number, or by the luck of which pixels they read."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import weather
from benchmarks.graphs import our_graph
from benchmarks.subjects import Subject
from benchmarks.tables import Table
from export import gate
from export.graph_files import load_graph
from export.job import reference_code_sha256
from export.reference import Reference
from export.request import DEFAULT_GATE_FRAMES
from export.sampling import LEAN
from runtime.formats import Formats
from runtime.manifest import Precision
from runtime.sizes import Size


def gate_offsets(subject: Subject, size: Size, count: int, precision: Precision) -> Table:
    reference = Reference(subject.whole, subject.identity + reference_code_sha256())
    cases = gate.prepare_cases(
        gate.gate_scenes(weather.ordinary_scenes(*size), DEFAULT_GATE_FRAMES), reference, Formats()
    )
    rows: list[dict[str, Any]] = []
    for offset in range(count):
        graph = load_graph(our_graph(subject, size, replace(LEAN, offset=offset), precision))
        try:
            goldens = gate.judge_graph(graph, cases, Formats())
        except gate.Refusal as refusal:
            rows.append({"offset": offset, "passed": False, "note": str(refusal)})
            continue
        margin, frame = min((x.result["psnr"] - x.budget["psnr"], x.name) for x in goldens)
        rows.append({"offset": offset, "passed": True, "least_psnr_margin": round(margin, 2), "on_frame": frame})
    note = f"The {precision.upper()} graph on the gate's {len(cases)} frames. Builds use offset 0."
    return Table(f"The lean samples of {subject.label} at {size}", note, rows)
