"""The engines that are compared: ours, from a model or a bundle, and the stock export's."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir
import torch

from benchmarks.subjects.graphs import float_graph, our_graph, stock_graph
from benchmarks.subjects.subject import Subject, graph_file
from export.engines.kernels import Kernel
from export.forms.tracing import HAD_LONG_SORTS
from export.passes.limits import LONGEST_SORT, sorts_in_series
from export.passes.shorten_sorts import axis_of, sorts
from export.writing.estimate import EngineCost
from onnx_graphs import name_of, shape_of
from runtime.bundle.choices import Lowering, Precision
from runtime.bundle.folder import Bundle
from runtime.errors import BundleError, FairweatherError
from runtime.frames import Size


@dataclass(frozen=True)
class Listed:
    """An engine whose kernels the builder listed."""

    name: str
    graph: Path
    cost: EngineCost

    @staticmethod
    def of(name: str, graph: Path) -> Listed:
        return Listed(name, graph, EngineCost.of(graph))

    def sorts_in_series(self) -> int:
        """The most for one sort of the network, with all the TopKs that a pass made of it."""
        runs: Counter[str] = Counter()
        for node in sorts(ir.load(self.graph)):
            length, kept = shape_of(node.inputs[0])[axis_of(node)], shape_of(node.outputs[0])[axis_of(node)]
            original_sort = "/".join(name_of(node).split("/")[:2])
            runs[original_sort] += sorts_in_series(length, kept)
        return max(runs.values(), default=0)

    def by_block(self) -> Iterator[tuple[str, Kernel]]:
        """Each kernel with its block, such as encoder.0. A copy that has none goes with the kernel before."""
        block = "input"
        for kernel in self.cost.listing.kernels:
            matches = [re.match(r"[^./]+(\.\d+)?", name) for name in kernel.nodes]
            blocks = Counter(match[0] for match in matches if match)
            block = max(blocks, key=blocks.__getitem__, default=block)
            yield block, kernel


@dataclass(frozen=True)
class Unlisted:
    """An engine that could not be built."""

    name: str
    reason: str


def list_model(subject: Subject, size: Size, lowering: Lowering, precision: Precision) -> Listed:
    graph = float_graph(subject, size, lowering)
    sort = graph.lowering.sort if sorts(graph.model) else "no sort"
    return Listed.of(f"Ours, {sort}, {precision.upper()}", our_graph(subject, size, lowering, precision))


def list_bundle(bundle: Bundle, size: Size, precision: Precision | None) -> Listed:
    candidates = bundle.manifest.candidates.values()
    candidate = next((candidate for candidate in candidates if precision in (None, candidate.precision)), None)
    if candidate is None:
        precisions = " and ".join(candidate.precision for candidate in candidates)
        raise BundleError(f"{bundle.path} is in {precisions}, not {precision}")
    path = graph_file(bundle, candidate.graphs, size)
    sort = (candidate.lowering or bundle.manifest.sort) if sorts(ir.load(path)) else "no sort"
    return Listed.of(f"Ours, {sort}, {candidate.precision.upper()}", path)


def list_stock(subject: Subject, size: Size, ours: Listed) -> Listed | Unlisted:
    name = "Stock export, FP16"
    if subject.source is None:
        return Unlisted(name, "absent: give the bundle's --checkpoint")
    if HAD_LONG_SORTS in ir.load(ours.graph).metadata_props:  # Known without an export, which would take minutes.
        return Unlisted(name, f"does not build: it sorts more than {LONGEST_SORT} values at once")
    try:
        return Listed.of(name, stock_graph(subject, size, in_half=True))
    except (FairweatherError, torch.onnx.OnnxExporterError) as error:
        return Unlisted(name, "does not build: " + str(error).strip().partition("\n")[0][:160])
