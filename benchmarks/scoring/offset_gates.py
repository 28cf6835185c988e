"""Whether the lean samples pass the gate by their number, or by the luck of which pixels they read."""

from __future__ import annotations

from typing import Any

import weather
from benchmarks.report.table import Table
from benchmarks.subjects.graphs import our_graph
from benchmarks.subjects.subject import Subject
from export.parity import gate
from export.parity.reference import Reference
from export.request.request import DEFAULT_GATE_FRAMES
from export.writing.graph_files import load_graph
from runtime.bundle.choices import Lowering, Precision
from runtime.bundle.formats import Formats
from runtime.frames import Size


def gate_offsets(subject: Subject, size: Size, lowering: Lowering, count: int, precision: Precision) -> Table:
    reference = Reference(subject.whole, subject.identity)
    scenes = gate.gate_scenes(weather.ordinary_scenes(*size), DEFAULT_GATE_FRAMES)
    cases = gate.prepare_cases(scenes, reference, Formats(), built_in=[scene.name for scene in scenes])
    rows: list[dict[str, Any]] = []
    for offset in range(count):
        graph = load_graph(our_graph(subject, size, lowering.but(sample_offset=offset), precision))
        try:
            goldens = gate.judge_graph(graph, cases, Formats())
        except gate.Refusal as refusal:
            rows.append({"offset": offset, "passed": False, "note": str(refusal)})
            continue
        margin, frame = min((x.result["psnr"] - x.budget["psnr"], x.name) for x in goldens)
        rows.append({"offset": offset, "passed": True, "least_psnr_margin": round(margin, 2), "on_frame": frame})
    note = f"The {precision.upper()} graph on the gate's {len(cases)} frames. Builds use offset 0."
    return Table(f"{subject.label} at {size}, with {lowering}", note, rows)
