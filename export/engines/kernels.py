"""The kernels of an RTX 3090's engine, as TensorRT-RTX's builder lists them. It needs no GPU."""

from __future__ import annotations

import math
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from export.engines.builder import log_in_cache, run_builder
from export.engines.targets import toolchain_without_a_gpu
from runtime.cache import read_from_cache
from runtime.errors import BackendError

_KERNEL = re.compile(
    r"Name: (?P<name>.*?), LayerType: (?P<type>\w+), Inputs: (?P<inputs>.*), Constants: (?P<constants>.*), "
    r"Outputs: (?P<outputs>.*), TacticName: .*?Metadata:(?P<layers>.*)"
)
_TENSOR = re.compile(r"Dimensions: \[([\d,]*)\].*?Datatype: (\w+)")
_BYTES = {"Bool": 1, "Int8": 1, "UInt8": 1, "Half": 2, "Float": 4, "Int32": 4, "Int64": 8}
_NOT_KERNELS = ("signal", "wait", "shape_call")
_COPYING = frozenset({"Cast", "Conc", "Move", "Repl", "Resh", "Slic", "Tran"})

KINDS = PRODUCTS, SORTS, SCATTERS, COPIES, OTHERS = (
    "convolutions and products",
    "sorts",
    "scatters",
    "copies",
    "other fused kernels",
)


@dataclass(frozen=True)
class Kernel:
    name: str
    kind: str
    #: The bytes of its inputs, constants and outputs. A gather counts its whole source, and GPU caches are ignored.
    traffic: int
    #: The types of its inputs and of its outputs, by TensorRT's names.
    reads: frozenset[str]
    writes: frozenset[str]
    #: The ONNX nodes that it came from. A copy that the builder added has none.
    nodes: tuple[str, ...]


@dataclass(frozen=True)
class KernelList:
    kernels: tuple[Kernel, ...]
    activation_bytes: int

    @property
    def traffic(self) -> int:
        return sum(kernel.traffic for kernel in self.kernels)


def list_kernels(graph: Path) -> KernelList:
    """Builds the graph's engine, unless the cache has the log of that."""
    toolchain = toolchain_without_a_gpu()
    stored = read_from_cache(log_in_cache(graph, toolchain))
    if stored:
        return read_log(stored.decode())
    with tempfile.TemporaryDirectory() as folder:
        return read_log(run_builder(graph, Path(folder, "listed.engine"), toolchain))


def read_log(log: str) -> KernelList:
    kernels = []
    for line in log.splitlines():
        if "LayerType: " not in line:
            continue
        layer = _KERNEL.fullmatch(line)
        if layer is None:
            raise _changed(f"cannot read {line[:80]!r}")
        if layer["type"] not in _NOT_KERNELS:
            kernels.append(_kernel(layer))
    memory = re.search(r"Total Activation Memory: (\d+)", log)
    if not kernels or memory is None:
        raise _changed("it lists no kernels" if not kernels else "it gives no activation memory")
    return KernelList(tuple(kernels), int(memory[1]))


def _changed(how: str) -> BackendError:
    return BackendError(f"TensorRT-RTX's log does not have the form that it has in version 1.7: {how}")


def _kernel(layer: re.Match[str]) -> Kernel:
    inputs, constants, outputs = (_TENSOR.findall(layer[side]) for side in ("inputs", "constants", "outputs"))
    tensors = [*inputs, *constants, *outputs]
    found_them_all = len(tensors) == layer[0].count("{ Name: ")
    if not outputs or not found_them_all or any(dtype not in _BYTES for _, dtype in tensors):
        raise _changed(f"cannot read the tensors of {layer['name']}")
    traffic = 0
    for dimensions, dtype in tensors:
        sides = [int(side) for side in dimensions.split(",") if side]
        traffic += math.prod(sides) * _BYTES[dtype]
    reads = frozenset(dtype for _, dtype in inputs)
    writes = frozenset(dtype for _, dtype in outputs)
    nodes = tuple(re.findall(r"\[ONNX Layer: (.*?)\](?=\W|$)", layer["layers"]))
    return Kernel(layer["name"], _kind(layer["name"], layer["type"]), traffic, reads, writes, nodes)


def _kind(name: str, layer_type: str) -> str:
    """One of KINDS. A generated kernel's name lists its operators by their first letters, such as "Scat"."""
    operators = set(re.findall(r"[A-Z][a-z]+", name)) if layer_type in ("kgen", "runtime_function") else set()
    if layer_type in ("correlation", "deconv", "gemm", "runtime_fusion") or "gemm_mha" in name:
        return PRODUCTS
    if operators & {"Topk", "Bott"}:
        return SORTS
    if "Scat" in operators:
        return SCATTERS
    return COPIES if operators and operators <= _COPYING else OTHERS
