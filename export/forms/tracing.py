"""PyTorch module to a static FP32 ONNX graph whose nodes are named after their blocks."""

from __future__ import annotations

import ast
import re
from collections import Counter
from dataclasses import dataclass

import onnx_ir as ir
from onnx_ir.passes import common
from torch import nn

from calibration.fp16.conversion import ALWAYS_FP32
from calibration.plan import ABSORBED
from export.forms.exporters import SCOPES, export_module, name_scopes
from export.forms.map_layers import Filters
from export.forms.row_column_sorts import SurfaceCurve
from export.forms.sampled_attention import Curves
from export.forms.table import FP32_MODULES, deployable
from export.passes.order import LAYOUT, before_the_plan
from export.passes.shorten_sorts import STABLE, long_sorts
from export.sources.onnx_files import fold_constants
from export.sources.onnx_network import DOMAIN, OnnxNetwork
from export.sources.wrapper import own_name
from onnx_graphs import block_of, inputs_of, name_outputs, reroute, shape_of, tidy
from runtime.bundle.choices import Lowering
from runtime.frames import Size

#: A graph with this metadata key is of a network whose sorts TensorRT would refuse.
HAD_LONG_SORTS = "fairweather.long_sorts"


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


def trace(module: nn.Module, size: Size) -> ir.Model:
    """Input `image` and output `result`, both float NCHW."""
    model = export_module(module, size)
    common.InlinePass()(model)
    for node in [node for node in model.graph if node.domain == DOMAIN]:
        _put_in(next(child for child in module.modules() if isinstance(child, OnnxNetwork)), node, model)
    _name_nodes(
        fold_constants(model), {name for name, child in module.named_modules() if isinstance(child, FP32_MODULES)}
    )
    return tidy(model)


def _put_in(network: OnnxNetwork, stand_in: ir.Node, model: ir.Model) -> None:
    (image,), graph = inputs_of(stand_in), model.graph
    inner = network.static(tuple(shape_of(image))).clone().graph
    nodes, weights, (result,) = list(inner), list(inner.initializers.values()), inner.outputs
    reroute(inner.inputs[0].uses(), image)
    result = image if result is inner.inputs[0] else result
    inner.outputs.clear()
    inner.initializers.clear()
    inner.remove(nodes)
    for value in (*weights, *(value for node in nodes for value in node.outputs)):
        value.name = value.name and f"file.{value.name}"
    name_scopes(nodes)
    for weight in weights:
        graph.register_initializer(weight)
    model.opset_imports.update(inner.opset_imports)
    ir.convenience.replace_nodes_and_values(graph, stand_in, [stand_in], nodes, stand_in.outputs, [result])


def _name_nodes(model: ir.Model, fp32_modules: set[str]) -> None:
    counts: Counter[str] = Counter()
    block, marked = "network", False
    for node in model.graph:
        # A node that folding made has no scopes, and stays with the one before.
        if text := node.metadata_props.get(SCOPES):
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
