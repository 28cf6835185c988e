"""How much room a graph has in its budget: on other devices than the gate's, other frames and other samples."""

from __future__ import annotations

from typing import Any

from tqdm import tqdm

import weather
from benchmarks.report.table import Table
from benchmarks.subjects.graphs import our_graph
from benchmarks.subjects.subject import Subject, graph_file
from calibration.frames import spread
from calibration.int8.budget import Int8Budget
from export.parity import gate
from export.parity.emulated_devices import EmulatedDevice, emulated_devices
from export.parity.reference import Reference
from export.request.request import DEFAULT_GATE_FRAMES
from export.writing.graph_files import load_graph
from onnx_graphs import open_session
from runtime.backends.checks import check_goldens
from runtime.backends.onnx_backend import OnnxRunner
from runtime.bundle.choices import Lowering, Precision
from runtime.bundle.formats import Formats
from runtime.bundle.parity import measure, room_in
from runtime.frames import Size, resize
from runtime.media.interface import FrameSource


def on_devices(subject: Subject, size: Size, count: int, first_seed: int) -> Table:
    """Each emulated device's least room over the goldens: under the gate's budget, and under a device's."""
    bundle, rows = subject.bundle, []
    assert bundle is not None
    (graph,) = (graph for graph in bundle.manifest.graphs if graph.size == size)
    model = load_graph(graph_file(bundle, [graph], size))
    for device in tqdm(emulated_devices(count, first_seed), desc=f"Devices at {size}", unit="device"):
        runner = OnnxRunner(open_session(device.emulating(model)))
        checks = list(check_goldens(bundle, graph, runner))
        tightest = min(checks, key=lambda check: room_in(check.result, check.golden.budget))
        device_room = min(room_in(check.result, check.golden.device_budget) for check in checks)
        rows.append(
            {
                "device": str(device),
                "served": not any(check.breaches for check in checks),
                "room_for_a_device_db": round(device_room, 2),
                "room_in_the_gate_db": round(room_in(tightest.result, tightest.golden.budget), 2),
                "on_frame": tightest.golden.name,
            }
        )
    note = (
        f"{sum(not row['served'] for row in rows)} of {count} would be refused. Emulated on the CPU; no engine ran. "
        "Room is how far the error could grow, in its tightest measure; a negative one is over the budget."
    )
    return Table(f"{subject.label} at {size} on emulated devices", note, rows)


def on_unseen_frames(subject: Subject, size: Size, source: FrameSource, most: int) -> Table:
    """The gate's own test, on frames that the build never saw. They are resized to the graph."""
    assert subject.bundle is not None
    manifest = subject.bundle.manifest
    items = source.read(spread(len(source), most))
    scenes = [weather.Scene(item.name, resize(item.frame, *size)) for item in items]
    reference = Reference(subject.at(size), None)
    cases = gate.prepare_cases(scenes, reference, manifest.formats)
    if manifest.max_loss:
        cases = gate.with_int8_budget(cases, Int8Budget(manifest.max_loss), with_truth=False)
    model = load_graph(graph_file(subject.bundle, manifest.graphs, size))
    restore = gate.running(model, EmulatedDevice(), manifest.formats)
    rows: list[dict[str, Any]] = []
    for case in tqdm(cases, desc="Judging", unit="frame"):
        result = measure(restore(case), case.reference)
        room = room_in(result, case.budget)
        rows.append({"frame": case.scene.name, "psnr": result["psnr"], "room_db": round(room, 2)})
    rows.sort(key=lambda row: row["room_db"])
    note = (
        f"{sum(row['room_db'] >= 0 for row in rows)} of {len(rows)} frames are within the budget, and the worst has "
        f"{rows[0]['room_db']:+.2f} dB of room. PSNR is against the reference."
    )
    return Table(f"{subject.label} at {size} on {source.path}", note, rows)


def at_other_offsets(subject: Subject, size: Size, lowering: Lowering, count: int, precision: Precision) -> Table:
    """Whether the samples pass the gate by their number, or by the luck of which pixels they read."""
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
        margin, frame = min((golden.result["psnr"] - golden.budget["psnr"], golden.name) for golden in goldens)
        rows.append({"offset": offset, "passed": True, "least_psnr_margin": round(margin, 2), "on_frame": frame})
    note = f"The {precision.upper()} graph on the gate's {len(cases)} frames. Builds use offset 0."
    return Table(f"{subject.label} at {size}, with {lowering}", note, rows)
