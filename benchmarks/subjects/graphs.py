"""The graphs that are timed: the stock export, and ours. They are cached, since an export can take minutes."""

from __future__ import annotations

import hashlib
import json
import logging
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import onnx_ir as ir
import torch

import weather
from benchmarks.subjects.subject import Subject
from calibration.int8.statistics import collect_statistics, input_range
from calibration.layers import weight_layers
from calibration.plan import Layer, Plan
from export.code_hash import code_sha256
from export.forms.tracing import NetworkGraph, network_graph
from export.passes.order import deployed_graph
from export.passes.take_frames import take_frames
from export.pipeline.graph_files import load_graph, save_graphs
from runtime.bundle.choices import Lowering, Precision
from runtime.bundle.formats import Formats
from runtime.files import cache_folder
from runtime.frames import Size

logger = logging.getLogger("fairweather.benchmarks")

_FILE, _LOWERING = "graph.onnx", "lowering.json"


def _cached(key: object, write: Callable[[Path], object]) -> Path:
    folder = cache_folder("graphs") / hashlib.sha256(repr((key, code_sha256())).encode()).hexdigest()
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as workroom:
            (new := Path(workroom, "new")).mkdir()
            write(new / _FILE)
            new.rename(folder)
    return folder / _FILE


def stock_graph(subject: Subject, size: Size) -> Path:
    """What a user gets from torch.onnx.export with its defaults."""
    if subject.is_onnx_file:
        return Path(subject.given)

    def write(path: Path) -> None:
        logger.info(f"The stock export of {subject.label} at {size}; it can take minutes")
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(subject.whole, (torch.rand(1, 3, size.height, size.width),), path, verbose=False)

    return _cached((subject.identity, size), write)


def _key(subject: Subject, size: Size, lowering: Lowering) -> object:
    return subject.identity, size, subject.work_size, lowering


def float_graph(subject: Subject, size: Size, lowering: Lowering) -> NetworkGraph:
    def write(path: Path) -> None:
        logger.info(f"Exporting {subject.label} at {size}")
        graph = network_graph(subject.at(size), lowering, size)
        ir.save(graph.model, path)
        path.with_name(_LOWERING).write_text(json.dumps(asdict(graph.lowering)))

    path = _cached(_key(subject, size, lowering), write)
    return NetworkGraph(load_graph(path), Lowering(**json.loads(path.with_name(_LOWERING).read_text())))


def timing_plan(model: ir.Model, size: Size, precision: Precision) -> Plan | None:
    """A plan with no search. INT8 is every layer that can take it: the most that a build's search could choose."""
    if precision != "int8":
        return Plan(layers={}) if precision == "fp16" else None
    found = collect_statistics(model, [weather.ordinary_scenes(*size)[0].frame])
    reaches = {name: min(max(input_range(found[name], "min-max"), 1e-4), 6e4) for name in weight_layers(model)}
    return Plan(layers={name: Layer(precision="int8", range=reach) for name, reach in reaches.items()})


def our_graph(subject: Subject, size: Size, lowering: Lowering, precision: Precision) -> Path:
    """As a bundle for a GPU holds it, but with no gate."""

    def write(path: Path) -> None:
        model = float_graph(subject, size, lowering).model
        graph = take_frames(deployed_graph(model, timing_plan(model, size, precision)), Formats())
        save_graphs({path.name: graph}, path.parent)

    return _cached((_key(subject, size, lowering), precision), write)
