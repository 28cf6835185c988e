"""How much of its budget a bundle's graph uses: on other devices than the gate's, and on other frames."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir
from tqdm import tqdm

from benchmarks.report.table import Table
from benchmarks.subjects.subject import Subject
from calibration.frames import spread
from calibration.int8.budget import Int8Budget
from export.parity import gate
from export.parity.emulated_devices import EmulatedDevice, emulated_devices
from export.parity.reference import Reference
from export.writing.graph_files import load_graph
from onnx_graphs import open_session
from runtime.backends.checks import check_goldens
from runtime.backends.onnx_backend import OnnxRunner
from runtime.bundle.folder import Bundle
from runtime.bundle.manifest import Graph
from runtime.bundle.parity import measure, room_in
from runtime.frames import resize
from runtime.media.interface import FrameSource
from weather import Scene


def _opened(bundle: Bundle, graph: Graph) -> ir.Model:
    bundle.file(bundle.manifest.weights)
    return load_graph(bundle.file(graph.onnx))


def on_devices(label: str, bundle: Bundle, graph: Graph, count: int, first_seed: int) -> Table:
    """Each emulated device's least room over the goldens: under the gate's budget, and under a device's."""
    model, rows = _opened(bundle, graph), []
    for device in tqdm(emulated_devices(count, first_seed), desc=f"Devices at {graph.size}", unit="device"):
        runner = OnnxRunner(open_session(device.emulating(model)))
        checks = list(check_goldens(bundle, graph, runner))
        tightest = min(checks, key=lambda check: room_in(check.result, check.golden.budget))
        rows.append(
            {
                "device": str(device),
                "served": not any(check.breaches for check in checks),
                "room_for_a_device_db": round(min(room_in(x.result, x.golden.device_budget) for x in checks), 2),
                "room_in_the_gate_db": round(room_in(tightest.result, tightest.golden.budget), 2),
                "on_frame": tightest.golden.name,
            }
        )
    note = (
        f"{sum(not row['served'] for row in rows)} of {count} would be refused. Emulated on the CPU; no engine ran. "
        "Room is how far the error could grow, in its tightest measure; a negative one is over the budget."
    )
    return Table(f"{label} at {graph.size} on emulated devices", note, rows)


def on_unseen_frames(subject: Subject, bundle: Bundle, graph: Graph, source: FrameSource, most: int) -> Table:
    """The gate's own test, on frames that the build never saw. They are resized to the graph."""
    manifest, size = bundle.manifest, graph.size
    items = source.read(spread(len(source), most))
    scenes = [Scene(item.name, resize(item.frame, *size)) for item in items]
    reference = Reference(subject.at(size), None)
    cases = gate.prepare_cases(scenes, reference, manifest.formats)
    if manifest.max_loss:
        cases = gate.with_int8_budget(cases, Int8Budget(manifest.max_loss), with_truth=False)
    restore, rows = gate.running(_opened(bundle, graph), EmulatedDevice(), manifest.formats), list[dict[str, Any]]()
    for case in tqdm(cases, desc="Judging", unit="frame"):
        result = measure(restore(case), case.reference)
        rows.append(
            {"frame": case.scene.name, "psnr": result["psnr"], "room_db": round(room_in(result, case.budget), 2)}
        )
    rows.sort(key=lambda row: row["room_db"])
    note = (
        f"{sum(row['room_db'] >= 0 for row in rows)} of {len(rows)} frames are within the budget, and the worst has "
        f"{rows[0]['room_db']:+.2f} dB of room. PSNR is against the reference."
    )
    return Table(f"{subject.label} at {size} on {source.path}", note, rows)
