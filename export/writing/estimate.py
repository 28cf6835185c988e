"""An estimate of an engine's time: each kernel's traffic or arithmetic, whichever is longer at a GPU's peak rates."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from calibration.layers import multiply_accumulates
from export.engines.kernels import PRODUCTS, KernelList, list_kernels
from onnx_graphs import name_of
from runtime.bundle.folder import Bundle
from runtime.bundle.manifest import Graph
from runtime.errors import BackendError


@dataclass(frozen=True)
class Rates:
    """Second-hand quotations of NVIDIA's sheets: GB/s, dense FP16 TFLOP/s and INT8 TOP/s."""

    memory: float
    fp16: float
    int8: float


GPUS = {
    "RTX 3090": Rates(936, 71, 284),
    "Jetson AGX Orin 64 GB": Rates(205, 43, 85),
    "Jetson Orin NX 16 GB": Rates(102, 15, 30),
    "Jetson Orin Nano 8 GB": Rates(68, 10, 20),
    "Jetson Thor": Rates(273, 258, 517),
}
_GPU_OF_TARGET = {"rtx3090": "RTX 3090", "orin": "Jetson AGX Orin 64 GB", "thor": "Jetson Thor"}


@dataclass(frozen=True)
class EngineCost:
    listing: KernelList
    #: Multiplications and additions, by ONNX node.
    operations: Mapping[str, int]

    @staticmethod
    def of(graph: Path) -> EngineCost:
        nodes = ir.load(graph).graph
        return EngineCost(list_kernels(graph), {name_of(node): 2 * multiply_accumulates(node) for node in nodes})

    def milliseconds(self, gpu: Rates) -> float:
        total, left = 0.0, dict(self.operations)
        # A layer is named by the copies around it too, so the products take theirs first.
        for kernel in sorted(self.listing.kernels, key=lambda kernel: kernel.kind != PRODUCTS):
            count = sum(left.pop(name, 0) for name in kernel.nodes)
            rate = gpu.int8 if "Int8" in kernel.reads else gpu.fp16
            total += max(kernel.traffic / gpu.memory / 1e6, count / rate / 1e9)
        return total + sum(left.values()) / gpu.fp16 / 1e9


def describe_estimate(bundle: Bundle) -> str:
    """One line, or nothing where the target has no quoted rates or a GPU has timed the engine."""
    manifest, gpu = bundle.manifest, _GPU_OF_TARGET.get(bundle.manifest.target)
    engines = manifest.graphs[0].engines
    if gpu is None or any(engine.latency_ms for engine in engines):
        return ""

    def of(graph: Graph) -> str:
        cost = EngineCost.of(bundle.file(graph.onnx))
        time, listing = cost.milliseconds(GPUS[gpu]), cost.listing
        return f"{time:.3g} ms at {graph.size} ({listing.traffic / 1e9:.3g} GB in {len(listing.kernels)} kernels)"

    # INT8 is not always the faster, so FP16 stands beside it.
    first = manifest.candidates[engines[-1].candidate if engines else manifest.precision]
    shown = [first, *[x for x in manifest.candidates.values() if (first.precision, x.precision) == ("int8", "fp16")]]
    try:
        each = [f"{x.precision.upper()} {', '.join(map(of, x.graphs))}" for x in shown]
    except BackendError as error:
        return f"No estimate of its speed: {error}"
    return f"An estimate, not a measurement, at the {gpu}'s peak rates: {'; '.join(each)}"
