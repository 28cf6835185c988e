"""One report, before the long work, of every operator that stands in a build's way."""

from __future__ import annotations

import re
from collections import defaultdict

import onnx_ir as ir

from export.engines.targets import BOARDS
from export.passes.classic_rules import NOT_STATIC, faults_of
from export.passes.order import deployed_graph
from onnx_graphs import has_static_shapes, inputs_of, name_of
from runtime.backends.table import TENSORRTS
from runtime.bundle.choices import Flavour
from runtime.errors import ModelError

#: Classic TensorRT has plugins for these, and TensorRT-RTX has none.
_BY_PLUGIN = frozenset({"DeformConv", "RoiAlign"})
_QUANTISED = re.compile("uantizeLinear$|^QLinear|Integer$")


def preflight(model: ir.Model, target: str, flavour: Flavour | None = None) -> None:
    for_tensorrt = target != "cpu"
    quantised = [node for node in model.graph if _QUANTISED.search(node.op_type)]
    if for_tensorrt and quantised:
        raise ModelError(
            f"the model is already quantised, as at {name_of(quantised[0])}. Give the float model that it was made "
            "from; --precision int8 then chooses its INT8 layers within a budget"
        )
    # Check the graph after the last passes, which narrow its widest maps. They can run only if its shapes are static.
    is_rewritten = all(map(has_static_shapes, model.graph))
    if is_rewritten:
        model = deployed_graph(model, None)
    # Without those passes, a board's rules would also name faults that the passes mend.
    for_board = target in BOARDS and is_rewritten
    places = defaultdict(list)
    for node in model.graph:
        faults = []
        if for_tensorrt and node.op_type != "Shape":
            faults = [fault for fault in faults_of(node, for_board) if fault != NOT_STATIC]
        if node.op_type in _BY_PLUGIN and flavour and not TENSORRTS[flavour].has_stock_plugins:
            faults.append(f"{node.op_type} needs a plugin, which only classic TensorRT has (--tensorrt classic)")
        if not faults and _loses_static_shape(node):
            faults.append(NOT_STATIC)
        for fault in faults:
            places[fault].append(name_of(node))
    if places:
        subject = "TensorRT would refuse" if for_tensorrt else "a bundle needs static shapes, and cannot hold"
        lines = [f"{fault}: {', '.join(names)}" for fault, names in places.items()]
        raise ModelError("\n  ".join([f"{subject} these operators, each named as module/operator:", *lines]))


def _loses_static_shape(node: ir.Node) -> bool:
    """Whether an unknown shape begins at this node. The nodes that only inherit it are not to blame."""
    has_static_inputs = all(value.shape is not None and value.shape.is_static() for value in inputs_of(node))
    return has_static_inputs and not has_static_shapes(node)
