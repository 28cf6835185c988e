"""PyTorch module to a static FP32 ONNX graph whose nodes are named after their blocks."""

from __future__ import annotations

import ast
import gc
import logging
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import onnx_ir as ir
import torch
from onnx_ir.passes import common
from onnxscript import opset20 as op
from onnxscript.function_libs.torch_lib.tensor_typing import TReal
from onnxscript.onnx_types import INT64
from torch import nn

from calibration.graphs import inputs_of, name_outputs, reroute, shape_of, tidy
from calibration.half import ALWAYS_FP32
from export.deployable import FP32_MODULES
from export.graph_files import OPSET
from export.onnx_files import fold_constants
from export.onnx_network import DOMAIN, OnnxNetwork
from export.short_sorts import STABLE
from export.wrapper import own_name
from runtime.errors import ModelError
from runtime.sizes import Size

_SCOPES, _CALL = "pkg.torch.onnx.name_scopes", "pkg.torch.onnx.fx_node"


def _sort_with_stable(self: TReal, stable: bool, dim: int = -1, descending: bool = False) -> tuple[TReal, INT64]:
    """The exporter has no translation for a sort that names `stable`."""
    return op.TopK(self, op.Gather(op.Shape(self), [dim]), axis=dim, largest=descending)  # type: ignore[type-var]


def trace(module: nn.Module, size: Size) -> ir.Model:
    """Input `image` and output `result`, both float NCHW."""
    model = _export(module, size)
    common.InlinePass()(model)
    for node in [node for node in model.graph if node.domain == DOMAIN]:
        _put_in(next(child for child in module.modules() if isinstance(child, OnnxNetwork)), node, model)
    _name_nodes(
        fold_constants(model), {name for name, child in module.named_modules() if isinstance(child, FP32_MODULES)}
    )
    return tidy(model)


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """The exporter makes millions of small objects, and a fifth of its time would go to scanning them."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _export(module: nn.Module, size: Size) -> ir.Model:
    for chatty in ("torch.onnx", "onnxscript"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(), torch.no_grad(), _no_garbage_collection():
            warnings.simplefilter("ignore")
            program = torch.onnx.export(
                module,
                (torch.empty(1, 3, size.height, size.width),),
                input_names=["image"],
                output_names=["result"],
                opset_version=OPSET,
                dynamo=True,
                optimize=False,
                verbose=False,
                custom_translation_table={torch.ops.aten.sort.stable: _sort_with_stable},
            )
    except torch.onnx.OnnxExporterError as error:
        cause: BaseException = error
        while cause.__cause__ and not isinstance(cause, ModelError):
            cause = cause.__cause__
        reason = str(cause).strip().partition("\n")[0]
        raise ModelError(reason if isinstance(cause, ModelError) else f"PyTorch cannot export it: {reason}") from error
    assert program is not None
    return program.model


def _put_in(network: OnnxNetwork, stand_in: ir.Node, model: ir.Model) -> None:
    (image,), graph = inputs_of(stand_in), model.graph
    inner = network.static(Size(*shape_of(image)[:1:-1])).clone().graph
    nodes, weights, (result,) = list(inner), list(inner.initializers.values()), inner.outputs
    reroute(inner.inputs[0].uses(), image)
    result = image if result is inner.inputs[0] else result
    inner.outputs.clear()
    inner.initializers.clear()
    inner.remove(nodes)
    for value in (*weights, *(value for node in nodes for value in node.outputs)):
        value.name = value.name and f"file.{value.name}"
    for node in nodes:
        node.metadata_props.setdefault(_SCOPES, repr([_module_in(node.name or ""), node.op_type]))
    for weight in weights:
        graph.register_initializer(weight)
    model.opset_imports.update(inner.opset_imports)
    ir.convenience.replace_nodes_and_values(graph, stand_in, [stand_in], nodes, stand_in.outputs, [result])


def _module_in(name: str) -> str:
    """As the TorchScript exporter names its nodes: "/body/body.0/conv/Conv" is in body.0.conv."""
    path: list[str] = []
    for part in filter(None, name.split("/")[:-1]):
        atoms = part.split(".")  # A numbered module repeats the end of its parent's path.
        repeated = next((n for n in range(len(atoms) - 1, 0, -1) if path[-n:] == atoms[:n]), 0)
        path += atoms[repeated:]
    return ".".join(path)


def _name_nodes(model: ir.Model, fp32_modules: set[str]) -> None:
    counts: Counter[str] = Counter()
    block, marked = "network", False
    for node in model.graph:
        # A node that folding made has no scopes, and stays with the one before.
        if text := node.metadata_props.get(_SCOPES):
            scopes = ast.literal_eval(text)[:-1]  # The last is the operator itself.
            block = re.sub(r"[/\s]", "_", own_name(scopes[-1]) if scopes else "") or "network"
            marked = not fp32_modules.isdisjoint(scopes)
        stem = f"{block}/{node.op_type}"
        node.name = f"{stem}_{counts[stem]}" if counts[stem] else stem
        counts[stem] += 1
        name_outputs(node)
        is_stable = STABLE in node.metadata_props or "stable: True" in node.metadata_props.get(_CALL, "")
        node.metadata_props.clear()  # It holds stack traces, with this machine's paths.
        node.doc_string = None
        if marked:
            node.metadata_props[ALWAYS_FP32] = "1"
        if is_stable and node.op_type == "TopK":
            node.metadata_props[STABLE] = "1"
    for value in (*model.graph.inputs, *model.graph.outputs, *model.graph.initializers.values()):
        value.metadata_props.clear()
    model.graph.metadata_props.clear()
