"""The graphs that are timed: the stock export, and ours. They are cached, since an export can take minutes."""

from __future__ import annotations

import hashlib
import logging
import tempfile
import warnings
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

import onnx_ir as ir
import torch

import weather
from benchmarks.subjects import Subject
from calibration.layers import weight_layers
from calibration.plan import Layer, Plan
from calibration.ranges import input_range
from calibration.statistics import collect_statistics
from export.frame_io import take_frames
from export.graph_files import load_graph, save_graphs
from export.job import source_sha256
from export.network_graph import deployed_graph, network_graph
from export.sampling import Sampling
from runtime.files import cache_folder
from runtime.formats import Formats
from runtime.manifest import Precision
from runtime.sizes import Size

logger = logging.getLogger("fairweather.benchmarks")

_FILE = "graph.onnx"


def _cached(key: object, write: Callable[[Path], object]) -> Path:
    versions = [metadata.version(package) for package in ("torch", "onnxscript")]
    folder = cache_folder("graphs") / hashlib.sha256(repr((key, versions)).encode()).hexdigest()
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as workroom:
            (new := Path(workroom, "new")).mkdir()
            write(new / _FILE)
            new.rename(folder)
    return folder / _FILE


def stock_graph(subject: Subject, size: Size) -> Path:
    """What a user gets from torch.onnx.export with its defaults."""
    if subject.given.lower().endswith(".onnx"):
        return Path(subject.given)

    def write(path: Path) -> None:
        logger.info(f"The stock export of {subject.label} at {size}; it can take minutes")
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(subject.whole, (torch.rand(1, 3, size.height, size.width),), path, verbose=False)

    return _cached((subject.identity, size, source_sha256("networks")), write)


def _key(subject: Subject, size: Size, sampling: Sampling | None) -> object:
    return (
        subject.identity,
        size,
        subject.work_size,
        subject.shuffles_ties,
        sampling,
        source_sha256("calibration", "export", "networks"),
    )


def float_graph(subject: Subject, size: Size, sampling: Sampling | None) -> ir.Model:
    def write(path: Path) -> None:
        logger.info(f"Exporting {subject.label} at {size}")
        ir.save(network_graph(subject.at(size), sampling, size, subject.shuffles_ties), path)

    return load_graph(_cached(_key(subject, size, sampling), write))


def timing_plan(model: ir.Model, size: Size, precision: Precision) -> Plan | None:
    """INT8 is every layer that can take it: the most that a build's search could choose."""
    if precision != "int8":
        return Plan(layers={}) if precision == "fp16" else None
    found = collect_statistics(model, [weather.ordinary_scenes(*size)[0].frame])
    reaches = {name: min(max(input_range(found[name], "min-max"), 1e-4), 6e4) for name in weight_layers(model)}
    return Plan(layers={name: Layer(precision="int8", range=reach) for name, reach in reaches.items()})


def our_graph(subject: Subject, size: Size, sampling: Sampling | None, precision: Precision) -> Path:
    """As a bundle for a GPU holds it, but with no gate."""

    def write(path: Path) -> None:
        model = float_graph(subject, size, sampling)
        graph = take_frames(deployed_graph(model, timing_plan(model, size, precision)), Formats())
        save_graphs({path.name: graph}, path.parent)

    return _cached((_key(subject, size, sampling), precision), write)
