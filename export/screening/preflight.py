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
    if for_tensorrt and (quantised := [node for node in model.graph if _QUANTISED.search(node.op_type)]):
        raise ModelError(
            f"the model is already quantised, as at {name_of(quantised[0])}. Give the float model that it was made "
            "from; --precision int8 then chooses its INT8 layers within a budget"
        )
    # Judge the graph after its last rewrites, where it has the shapes for them: they narrow the widest maps.
    is_rewritten = all(map(has_static_shapes, model.graph))
    model = deployed_graph(model, None) if is_rewritten else model
    places = defaultdict(list)
    for node in model.graph:
        # A shape that is unknown is the fault of the first node that has one, not of all that follow.
        follows = not all(value.shape is not None and value.shape.is_static() for value in inputs_of(node))
        own = [] if has_static_shapes(node) or follows else [NOT_STATIC]
        faults = []
        if for_tensorrt and node.op_type != "Shape":
            for_board = target in BOARDS and is_rewritten  # Or faults that the rewrites mend would be named too.
            faults = [fault for fault in faults_of(node, for_board) if fault != NOT_STATIC]
        if node.op_type in _BY_PLUGIN and flavour and not TENSORRTS[flavour].has_stock_plugins:
            faults.append(f"{node.op_type} needs a plugin, which only classic TensorRT has (--tensorrt classic)")
        for fault in faults or own:
            places[fault].append(name_of(node))
    if places:
        subject = "TensorRT would refuse" if for_tensorrt else "a bundle needs static shapes, and cannot hold"
        lines = [f"{fault}: {', '.join(names)}" for fault, names in places.items()]
        raise ModelError("\n  ".join([f"{subject} these operators, each named as module/operator:", *lines]))
