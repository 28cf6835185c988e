"""Our measured rows beside the papers' tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure

import networks
from benchmarks.papers import cited as papers
from benchmarks.report.page import as_png
from benchmarks.report.results import Results
from benchmarks.report.table import Table
from benchmarks.scoring import scores
from benchmarks.scoring.restorers import REFERENCE, network_restorers
from benchmarks.subjects.subject import Subject, open_subject
from benchmarks.timing.latency_table import latency_rows, measure_latency
from runtime.backends.devices import find_gpus
from runtime.bundle.choices import EXACT
from runtime.frames import Size

#: The usual sizes of SOTS and of NTIRE 2020.
SIZES = (Size(550, 413), Size(1600, 1200))
_ADDED = {
    "Local-global dehazer, 0.7 M weights": "local-global-tiny",
    "TransWeather": "transweather",
    "RemoveWeather": "removeweather",
    "Histoformer": "histoformer",
}
_PAPER, _HERE = "the paper, whole set", "measured here, on a sample"


def timed_subjects(trained: Sequence[Subject], quick: bool) -> dict[str, str]:
    """For each row, what is timed: a checkpoint of just that form where there is one, else random weights."""

    def shapes(network: torch.nn.Module) -> dict[str, torch.Size]:
        return {key: tensor.shape for key, tensor in network.state_dict().items()}

    def best(name: str) -> str:
        if name not in networks.PRESETS:
            return name
        with torch.device("meta"):
            wanted = shapes(networks.PRESETS[name]())
        return next((subject.given for subject in trained if shapes(subject.whole) == wanted), name)

    rows = {
        title: best(name) for title, name in (papers.DEHAZERS | _ADDED).items() if not (quick and name == "histoformer")
    }
    return rows | {x.label: x.given for x in trained if x.given not in rows.values()}


def running_times(rows: Mapping[str, str], size: Size, threads: int, seconds: float, results: Results) -> Table:
    on_the_papers_gpu = any(gpu.name.endswith("RTX 3090") for gpu in find_gpus()[:1])
    found, details = [], []
    for title, given in rows.items():
        cited = papers.RUNNING_TIMES[title][SIZES.index(size)] if title in papers.RUNNING_TIMES else None
        row: dict[str, Any] = {"network": title, "paper": cited}
        found.append(row)
        subject = open_subject(given)
        measured = measure_latency(subject, None, size, ("eager", "sampled"), None, threads, seconds)
        present = [case for case in measured if not case.is_absent]
        cases = latency_rows(present)
        details += [{"network": title, **case} for case in cases]
        timed = [(case.kind, figures) for case, figures in zip(present, cases, strict=True) if case.frame_ms]
        eager = next((x for kind, x in timed if kind == "eager"), None)
        ours = min((x for kind, x in timed if kind == "ours"), key=lambda x: x["frame_ms"], default=None)
        row |= {"weights": "random" if given in networks.PRESETS else subject.label}
        row |= {"eager_s": eager and eager["frame_ms"] / 1000, "ours_s": ours and ours["frame_ms"] / 1000}
        row |= {"ours_is": ours and ours["case"]}
        row |= {"times_eager": round(eager["frame_ms"] / ours["frame_ms"], 2) if eager and ours else None}
        if on_the_papers_gpu and cited and ours:
            row["times_the_paper"] = round(1000 * cited / ours["frame_ms"], 1)
        notes = (f"{x['case']}: {x['note']}" for x in cases if x["note"])
        row["note"] = "; ".join(notes) or None
    here = (
        "" if on_the_papers_gpu else " This machine is not an RTX 3090, so its times cannot be set against the paper's."
    )
    table = Table(f"Dehazing paper, Table 3: running time at {size}", papers.RUNNING_TIMES_NOTE + here, found)
    results.add(table)
    results.add(
        Table(f"Those timings at {size}, in full", f"{threads} threads. From frame to frame.", details), show=False
    )
    return table


def quality_table(cited: papers.QualityTable, data: Path | None, trained: Sequence[Subject], results: Results) -> Table:
    rows: list[dict[str, Any]] = [
        {"method": name, "from": _PAPER, "psnr": psnr, "ssim": ssim} for name, (psnr, ssim) in cited.rows.items()
    ]
    if data is None or not (data / cited.folder).is_dir():
        return Table(cited.title, f"{cited.note} Nothing was measured: --data has no folder {cited.folder}.", rows)
    pairs = scores.readable_pairs(scores.two_folders([data / cited.folder]), results.faults)
    measured = {}
    # A dehazer is not scored on rain or snow.
    for subject in (x for x in trained if cited in papers.QUALITY[:2] or x.name not in papers.DEHAZERS.values()):
        ways = partial(network_restorers, subject, None, EXACT, ())
        for row in scores.score_pairs(pairs, ways, "rgb", f"{subject.label} on {cited.folder}", results):
            if name := {scores.INPUT: scores.INPUT, REFERENCE: subject.label}.get(row.pop("result")):
                measured[name] = {"method": name, "from": _HERE, **row}
    note = (
        " The measured rows are RGB scores of the reference on the frames given, and are not comparable with the "
        "paper's."
    )
    return Table(cited.title, cited.note + note, rows + list(measured.values()))


def detection_table() -> Table:
    rows = [
        {"frames": name, "errors_and_omissions": errors, "average_confidence": confidence}
        for name, (errors, confidence) in papers.DETECTION.items()
    ]
    return Table("Multi-weather paper, Table 5: detection", papers.DETECTION_NOTE, rows)


def quality_against_latency(times: Table, quality: Table) -> bytes | None:
    psnrs = {row["method"]: row["psnr"] for row in quality.rows if row["from"] == _HERE}
    points = [
        (x["weights"], x["ours_s"], psnrs[x["weights"]])
        for x in times.rows
        if x.get("ours_s") and x["weights"] in psnrs
    ]
    if not points:
        return None
    axes = (figure := Figure(figsize=(8, 4.5), layout="constrained")).subplots()
    for name, seconds, psnr in points:
        axes.plot(1000 * seconds, psnr, "o", color="tab:blue")
        axes.annotate(name, (1000 * seconds, psnr), xytext=(6, 5), textcoords="offset points", parse_math=False)
    axes.axhline(psnrs[scores.INPUT], color="grey", linestyle="--", label="The input")
    axes.set(xscale="log", xlabel=f"Our graph at {SIZES[0]}, ms", ylabel="PSNR of the reference on the SOTS sample, dB")
    axes.margins(0.2, 0.12)
    axes.legend(loc="upper left")
    return as_png(figure)
