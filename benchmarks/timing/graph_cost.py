"""What a graph asks of any device, counted from its shapes; and from that, how fast a GPU could at best run it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from calibration.graphs import constant_of, inputs_of, shape_of
from calibration.layers import multiply_accumulates

_GATHERS = ("Gather", "GatherElements", "GatherND")
_SCATTERS = ("ScatterElements", "ScatterND")
_SHUFFLES = ("DepthToSpace", "SpaceToDepth", "Transpose")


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


def _bytes(values: Iterable[ir.Value]) -> int:
    return sum(math.prod(shape_of(value)) * int(value.dtype.itemsize) for value in values if value.dtype)


def _is_free(transpose: ir.Node) -> bool:
    """It moves only axes of length one, or it is a flag of the matrix product that reads it."""
    shape = shape_of(transpose.inputs[0])
    order = [axis for axis in transpose.attributes.get_ints("perm", range(len(shape))[::-1]) if shape[axis] > 1]
    is_flag = order == [*sorted(order)[:-2], *sorted(order)[:-3:-1]] and all(
        node.op_type in ("MatMul", "Gemm") for node in transpose.outputs[0].consumers()
    )
    return order == sorted(order) or is_flag


def moved_bytes(node: ir.Node) -> int:
    """Read and written, with the indices."""
    if node.op_type in _GATHERS + _SCATTERS:
        return 2 * _bytes(node.outputs) + _bytes(inputs_of(node)[1:2])
    is_shuffle = node.op_type in _SHUFFLES and not (node.op_type == "Transpose" and _is_free(node))
    return 2 * _bytes(node.outputs) if is_shuffle else 0


def _peak_bytes(model: ir.Model) -> int:
    """Of the results that are alive at once, in the graph's order, with nothing fused."""
    last_reader = {value: node for node in model.graph for value in (*node.outputs, *inputs_of(node))}
    alive = peak = 0
    for node in model.graph:
        peak = max(peak, alive := alive + _bytes(node.outputs))
        touched = {*node.outputs, *inputs_of(node)}
        alive -= _bytes(x for x in touched if x.producer() is not None and last_reader[x] is node)
    return peak


def operations(model: ir.Model) -> int:
    return 2 * sum(map(multiply_accumulates, model.graph))


def costs(model: ir.Model) -> dict[str, float]:
    sorts = [node for node in model.graph if node.op_type == "TopK"]
    kept, read = (sum(math.prod(shape_of(getattr(x, side)[0])) for x in sorts) for side in ("outputs", "inputs"))
    return {
        "millions_sorted": round(kept / 1e6, 1),
        "millions_scanned": round((read - kept) / 1e6, 1),
        "mb_moved": round(sum(map(moved_bytes, model.graph)) / 1e6, 1),
        "gflop": round(operations(model) / 1e9, 1),
        "peak_activation_mb": round(_peak_bytes(model) / 1e6, 1),
    }


def lower_bounds(model: ir.Model) -> list[dict[str, Any]]:
    """For an FP16 graph, in milliseconds."""
    weights = [value for value in model.graph.initializers.values() if constant_of(value) is not None]
    least = _bytes([*weights, *model.graph.inputs, *model.graph.outputs])
    heavy = [node for node in model.graph if multiply_accumulates(node) or node.op_type == "TopK" or moved_bytes(node)]
    demands = [(2 * multiply_accumulates(x), moved_bytes(x) or _bytes([*inputs_of(x), *x.outputs])) for x in heavy]

    def milliseconds(count: float, size: float, rate: float, gpu: Rates) -> float:
        return max(count / rate / 1e9, size / gpu.memory / 1e6)

    return [
        {
            "gpu": name,
            "fp16_bound_ms": round(milliseconds(operations(model), least, gpu.fp16, gpu), 2),
            "int8_bound_ms": round(milliseconds(operations(model), least / 2, gpu.int8, gpu), 2),
            "fp16_unfused_estimate_ms": round(sum(milliseconds(*each, gpu.fp16, gpu) for each in demands), 1),
        }
        for name, gpu in GPUS.items()
    ]
