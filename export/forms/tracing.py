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
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes import common
from onnxscript import opset20 as op
from onnxscript.function_libs.torch_lib.tensor_typing import TReal
from onnxscript.onnx_types import INT64
from torch import nn

from calibration.fp16.conversion import ALWAYS_FP32
from calibration.graphs import block_of, inputs_of, name_outputs, producer_of, reroute, shape_of, tidy
from calibration.plan import ABSORBED
from export.forms.map_layers import Filters
from export.forms.row_column_sorts import SurfaceCurve
from export.forms.sampled_attention import Curves
from export.forms.table import FP32_MODULES, deployable
from export.passes.limits import OPSET
from export.passes.order import LAYOUT, before_the_plan
from export.passes.shorten_sorts import STABLE, long_sorts
from export.sources.onnx_files import fold_constants
from export.sources.onnx_network import DOMAIN, OnnxNetwork
from export.sources.wrapper import own_name
from runtime.bundle.choices import Lowering
from runtime.errors import ModelError
from runtime.frames import Size

#: A graph with this metadata key is of a network whose sorts TensorRT would refuse.
HAD_LONG_SORTS = "fairweather.long_sorts"
#: Under this key the exporter lists the modules that each node came from, outermost first.
_SCOPES = "pkg.torch.onnx.name_scopes"


@dataclass(frozen=True)
class NetworkGraph:
    """The FP32 graph that every precision starts from. Its layers are the ones that a plan names."""

    model: ir.Model
    #: As it came out: not sampled or not coarse, if no map was large enough for that.
    lowering: Lowering


def network_graph(network: nn.Module, lowering: Lowering, size: Size, for_cpu: bool = False) -> NetworkGraph:
    """Laid out for an engine, or `for_cpu`. Either runs on both."""
    model = trace(form := deployable(network, lowering, for_cpu), size)
    model.metadata_props[LAYOUT] = "cpu" if for_cpu else "engine"
    traced, modules = set(map(block_of, model.graph)), {own_name(name): x for name, x in form.named_modules()}
    merged = [name for name, x in modules.items() if isinstance(x, nn.Conv2d | Filters) and name not in traced]
    model.metadata_props[ABSORBED] = " ".join(f"{name}/Conv" for name in merged)
    kinds = {type(modules.get(name)) for name in traced}
    if Curves not in kinds:
        lowering = Lowering(shuffles_ties=lowering.shuffles_ties)
    lowering = lowering.but(coarse=SurfaceCurve in kinds)
    if lowering.samples or long_sorts(model):
        model.metadata_props[HAD_LONG_SORTS] = "1"
    return NetworkGraph(before_the_plan(model), lowering)


def _sort_with_stable(self: TReal, stable: bool, dim: int = -1, descending: bool = False) -> tuple[TReal, INT64]:
    """Translates a sort that names `stable`, which the exporter cannot, and marks it if it is."""
    found: Any = op.TopK(self, op.Gather(op.Shape(self), [dim]), axis=dim, largest=descending)  # type: ignore[type-var]
    if stable:
        producer_of(found[0]).metadata_props[STABLE] = "1"
    return found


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
    """Pauses the collector. The exporter makes millions of small objects, and scanning them is slow."""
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
    """The module of a node that the TorchScript exporter named: "/body/body.0/conv/Conv" is in body.0.conv."""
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
        is_stable = STABLE in node.metadata_props
        node.metadata_props.clear()  # It holds stack traces, with this machine's paths.
        node.doc_string = None
        if marked:
            node.metadata_props[ALWAYS_FP32] = "1"
        if is_stable:
            node.metadata_props[STABLE] = "1"
    for value in (*model.graph.inputs, *model.graph.outputs, *model.graph.initializers.values()):
        value.metadata_props.clear()
    model.graph.metadata_props.clear()
