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
from benchmarks.report.results import Results
from benchmarks.report.table import Table
from benchmarks.scoring import scores
from benchmarks.scoring.restorers import REFERENCE, network_restorers
from benchmarks.subjects.subject import Subject, open_subject
from benchmarks.timing.harness import Case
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

    named = papers.DEHAZERS | _ADDED
    rows = {title: best(name) for title, name in named.items() if not (quick and name == "histoformer")}
    return rows | {subject.label: subject.given for subject in trained if subject.given not in rows.values()}


def running_times(models: Mapping[str, str], size: Size, threads: int, seconds: float, results: Results) -> Table:
    on_the_papers_gpu = any(gpu.name.endswith("RTX 3090") for gpu in find_gpus()[:1])
    rows, details = [], []
    for title, given in models.items():
        subject = open_subject(given)
        cases = measure_latency(subject, size, ("eager", "sampled"), None, threads, seconds)
        cases = [case for case in cases if not case.is_absent]
        details += [{"network": title, **row} for row in latency_rows(cases)]
        cited = papers.RUNNING_TIMES[title][SIZES.index(size)] if title in papers.RUNNING_TIMES else None
        weights = "random" if given in networks.PRESETS else subject.label
        speeds = _speeds(cases, cited if on_the_papers_gpu else None)
        rows.append({"network": title, "paper": cited, "weights": weights, **speeds})
    note = papers.RUNNING_TIMES_NOTE
    if not on_the_papers_gpu:
        note += " This machine is not an RTX 3090, so its times cannot be set against the paper's."
    table = results.add(Table(f"Dehazing paper, Table 3: running time at {size}", note, rows))
    in_full = Table(f"Those timings at {size}, in full", f"{threads} threads. From frame to frame.", details)
    results.add(in_full, show=False)
    return table


def _speeds(cases: Sequence[Case], papers_seconds: float | None) -> dict[str, Any]:
    """Our fastest case, against the first eager one and against the paper."""
    eager_ms = next((case.frame_ms for case in cases if case.kind == "eager" and case.frame_ms), None)
    ours = {case.name: case.frame_ms for case in cases if case.kind == "ours" and case.frame_ms}
    ours_ms = min(ours.values(), default=None)
    row: dict[str, Any] = {
        "eager_s": eager_ms and eager_ms / 1000,
        "ours_s": ours_ms and ours_ms / 1000,
        "ours_is": min(ours, key=ours.__getitem__, default=None),
        "times_eager": round(eager_ms / ours_ms, 2) if eager_ms and ours_ms else None,
    }
    if papers_seconds and ours_ms:
        row["times_the_paper"] = round(1000 * papers_seconds / ours_ms, 1)
    row["note"] = "; ".join(f"{case.name}: {case.note}" for case in cases if case.note) or None
    return row


def quality_table(cited: papers.QualityTable, data: Path | None, trained: Sequence[Subject], results: Results) -> Table:
    rows: list[dict[str, Any]] = [
        {"method": name, "from": _PAPER, "psnr": psnr, "ssim": ssim} for name, (psnr, ssim) in cited.rows.items()
    ]
    if data is None or not (data / cited.folder).is_dir():
        return Table(cited.title, f"{cited.note} Nothing was measured: --data has no folder {cited.folder}.", rows)
    pairs = scores.readable_pairs(scores.two_folders([data / cited.folder]), results.faults)
    measured = {}
    for subject in trained:
        if subject.model.name in papers.DEHAZERS.values() and cited not in papers.QUALITY[:2]:
            continue  # A dehazer is not scored on rain or snow.
        restorers = partial(network_restorers, subject, EXACT, ())
        names = {scores.INPUT: scores.INPUT, REFERENCE: subject.label}
        for row in scores.score_pairs(pairs, restorers, "rgb", f"{subject.label} on {cited.folder}", results):
            name = names.get(row.pop("result"))
            if name:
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


def quality_against_latency(times: Table, quality: Table) -> Figure | None:
    psnrs = {row["method"]: row["psnr"] for row in quality.rows if row["from"] == _HERE}
    rows = [row for row in times.rows if row.get("ours_s") and row["weights"] in psnrs]
    if not rows:
        return None
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    for row in rows:
        point = 1000 * row["ours_s"], psnrs[row["weights"]]
        axes.plot(*point, "o", color="tab:blue")
        axes.annotate(row["weights"], point, xytext=(6, 5), textcoords="offset points", parse_math=False)
    axes.axhline(psnrs[scores.INPUT], color="grey", linestyle="--", label="The input")
    axes.set(xscale="log", xlabel=f"Our graph at {SIZES[0]}, ms", ylabel="PSNR of the reference on the SOTS sample, dB")
    axes.margins(0.2, 0.12)
    axes.legend(loc="upper left")
    return figure
