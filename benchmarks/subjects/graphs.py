"""The graphs that are timed: the stock export, and ours. They are cached, since an export can take minutes."""

from __future__ import annotations

import json
import logging
import shutil
import tempfile
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict
from functools import partial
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
from export.sources.onnx_files import fix_shapes, read_model
from export.sources.wrapper import copy_of
from export.writing.graph_files import load_graph, save_graphs
from onnx_graphs import name_of, tidy
from runtime.bundle.choices import LOWERINGS, Lowering, Precision
from runtime.bundle.formats import Formats
from runtime.cache import cache_entry, mark_as_used, trim_cache
from runtime.files import sha256_of
from runtime.frames import Frame, Size

logger = logging.getLogger("fairweather.benchmarks")

_FILE, _LOWERING, _HASHES = "graph.onnx", "lowering.json", "hashes"


def _hashes(folder: Path) -> str:
    return " ".join(sha256_of(path) for path in sorted(folder.iterdir()) if path.name != _HASHES)


def _is_whole(folder: Path) -> bool:
    return (folder / _HASHES).is_file() and (folder / _HASHES).read_bytes() == _hashes(folder).encode()


def _cached(key: object, write: Callable[[Path], object]) -> Path:
    """The graph that is cached under this key. If there is none, `write` is given the path to make it at."""
    folder = cache_entry("graphs", repr((key, code_sha256())))
    if not _is_whole(folder):
        shutil.rmtree(folder, ignore_errors=True)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as workroom:
            new = Path(workroom, "new")
            new.mkdir()
            write(new / _FILE)
            (new / _HASHES).write_text(_hashes(new))
            new.rename(folder)
        trim_cache(keep=folder)
    mark_as_used(folder)
    return folder / _FILE


def stock_graph(subject: Subject, size: Size, in_half: bool = False) -> Path:
    """What a user gets from torch.onnx.export with its defaults, of the model or of its `.half()`."""
    if subject.model.is_onnx_file and not in_half:
        return Path(subject.given)

    def write(path: Path) -> None:
        logger.info(f"The stock export of {subject.label} at {size}; it can take minutes")
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        image = torch.rand(1, 3, size.height, size.width, dtype=torch.half if in_half else torch.float)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if subject.model.is_onnx_file:
                _save_in_half(Path(subject.given), image.shape, path)
            else:
                torch.onnx.export(copy_of(subject.whole).to(image.dtype), (image,), path, verbose=False)

    return _cached((subject.identity, size, in_half), write)


def _save_in_half(source: Path, shape: Sequence[int], path: Path) -> None:
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = read_model(source)
    static = fix_shapes(model, {name_of(model.graph.inputs[0]): tuple(shape)})
    halved = ir.from_proto(convert_float_to_float16(ir.to_proto(static), op_block_list=[]))
    halved.graph.sort()
    ir.save(tidy(halved), path)


def _key(subject: Subject, size: Size, lowering: Lowering, for_cpu: bool) -> object:
    return subject.identity, size, subject.work_size, lowering, for_cpu


def _save(graph: NetworkGraph, path: Path) -> None:
    ir.save(graph.model, path)
    path.with_name(_LOWERING).write_text(json.dumps(asdict(graph.lowering)))


def float_graph(subject: Subject, size: Size, lowering: Lowering, for_cpu: bool = False) -> NetworkGraph:
    """Our FP32 graph, before any precision plan."""

    def write(path: Path) -> None:
        logger.info(f"Exporting {subject.label} at {size}")
        graph = network_graph(subject.at(size), lowering, size, for_cpu)
        _save(graph, path)
        if graph.lowering != lowering:  # It fell back to a slower lowering: cache it under that one too.
            _cached(_key(subject, size, graph.lowering, for_cpu), partial(_save, graph))

    path = _cached(_key(subject, size, lowering, for_cpu), write)
    return NetworkGraph(load_graph(path), Lowering(**json.loads(path.with_name(_LOWERING).read_text())))


def distinct_lowerings(subject: Subject, size: Size, sorts: Collection[str], for_cpu: bool = False) -> list[Lowering]:
    """The lowerings of these kinds that give different graphs, the slowest first. Small maps make them alike."""
    found: list[Lowering] = []
    for lowering in LOWERINGS.values():
        if lowering.sort in sorts and lowering not in found:
            found.append(float_graph(subject, size, lowering, for_cpu).lowering)
    return list(dict.fromkeys(reversed(found)))


def sample_frame(size: Size) -> Frame:
    """The frame that graphs are timed on."""
    return weather.ordinary_scenes(*size)[0].frame


def timing_plan(model: ir.Model, size: Size, precision: Precision) -> Plan | None:
    """A plan with no search. INT8 is every layer that can take it: the most that a build's search could choose."""
    if precision != "int8":
        return Plan(layers={}) if precision == "fp16" else None
    statistics = collect_statistics(model, [sample_frame(size)])
    ranges = {name: min(max(input_range(statistics[name], "min-max"), 1e-4), 6e4) for name in weight_layers(model)}
    return Plan(layers={name: Layer(precision="int8", range=ranges[name]) for name in ranges})


def our_graph(subject: Subject, size: Size, lowering: Lowering, precision: Precision, for_cpu: bool = False) -> Path:
    """As a bundle holds it, but with no gate."""

    def write(path: Path) -> None:
        model = float_graph(subject, size, lowering, for_cpu).model
        graph = take_frames(deployed_graph(model, timing_plan(model, size, precision)), Formats())
        save_graphs({path.name: graph}, path.parent)

    return _cached((_key(subject, size, lowering, for_cpu), precision), write)
