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
from export.passes.shorten_sorts import STABLE, long_sorts, sorts
from export.sources.onnx_files import fold_constants
from export.sources.onnx_network import DOMAIN, OnnxNetwork
from export.sources.wrapper import own_name
from onnx_graphs import block_of, inputs_of, name_outputs, shape_of, tidy
from runtime.bundle.choices import Lowering
from runtime.frames import Size

#: A graph with this metadata key is of a network whose sorts TensorRT would refuse.
HAD_LONG_SORTS = "fairweather.long_sorts"


@dataclass(frozen=True)
class NetworkGraph:
    """The FP32 graph that every precision starts from. Its layers are the ones that a plan names."""

    model: ir.Model
    #: The lowering that the graph really has. It is not sampled, or not coarse, if no map was large enough for that.
    lowering: Lowering


def network_graph(network: nn.Module, lowering: Lowering, size: Size, for_cpu: bool = False) -> NetworkGraph:
    """Traces the network's fast form. The graph is tuned for an engine or `for_cpu`, and runs on both either way."""
    form = deployable(network, lowering, for_cpu)
    model = trace(form, size)
    model.metadata_props[LAYOUT] = "cpu" if for_cpu else "engine"

    # Record the layers that left no node because a form merged them into others. A plan may still name them.
    traced = set(map(block_of, model.graph))
    modules = {own_name(name): module for name, module in form.named_modules()}
    layers = [name for name, module in modules.items() if isinstance(module, nn.Conv2d | Filters)]
    model.metadata_props[ABSORBED] = " ".join(f"{name}/Conv" for name in layers if name not in traced)

    # See which approximations some map was large enough for.
    kinds = {type(modules.get(name)) for name in traced}
    if Curves not in kinds:
        lowering = Lowering(shuffles_ties=lowering.shuffles_ties)
    lowering = lowering.but(coarse=SurfaceCurve in kinds)
    if lowering.samples or long_sorts(model):
        model.metadata_props[HAD_LONG_SORTS] = "1"
    return NetworkGraph(before_the_plan(model), lowering)


def trace(module: nn.Module, size: Size) -> ir.Model:
    """The module's graph at this size, with input `image` and output `result`, both float NCHW."""
    model = export_module(module, size)
    common.InlinePass()(model)
    for node in [node for node in model.graph if node.domain == DOMAIN]:
        onnx_network = next(child for child in module.modules() if isinstance(child, OnnxNetwork))
        _inline_file(onnx_network, node, model)
    fp32_modules = {name for name, child in module.named_modules() if isinstance(child, FP32_MODULES)}
    in_fp32 = _name_nodes(fold_constants(model), fp32_modules)
    _clear_exporters_metadata(model)
    for node in in_fp32:
        node.metadata_props[ALWAYS_FP32] = "1"
    return tidy(model)


def _inline_file(network: OnnxNetwork, stand_in: ir.Node, model: ir.Model) -> None:
    """Puts the nodes and weights of a user's ONNX file in place of the node that stood for it while tracing."""
    graph = model.graph
    (image,) = inputs_of(stand_in)
    inner = network.static(tuple(shape_of(image))).clone().graph
    nodes, weights = list(inner), list(inner.initializers.values())
    (result,) = inner.outputs
    if result is inner.inputs[0]:
        result = image
    inner.outputs.clear()
    inner.inputs[0].replace_all_uses_with(image)
    inner.initializers.clear()
    inner.remove(nodes)
    outputs = [value for node in nodes for value in node.outputs]
    for value in (*weights, *outputs):
        if value.name:
            value.name = f"file.{value.name}"
    name_scopes(nodes)
    for weight in weights:
        graph.register_initializer(weight)
    model.opset_imports.update(inner.opset_imports)
    ir.convenience.replace_nodes_and_values(graph, stand_in, [stand_in], nodes, stand_in.outputs, [result])


def _name_nodes(model: ir.Model, fp32_modules: set[str]) -> list[ir.Node]:
    """Names each node "module/Operator", in place. Returns the nodes that lie within one of `fp32_modules`."""
    counts: Counter[str] = Counter()
    in_fp32 = []
    block, is_in_fp32 = "network", False
    for node in model.graph:
        # A node that constant folding made has no scopes, and counts as part of the module of the node before it.
        listed_scopes = node.metadata_props.get(SCOPES)
        if listed_scopes:
            scopes = ast.literal_eval(listed_scopes)[:-1]  # The last is the operator itself.
            innermost = own_name(scopes[-1]) if scopes else ""
            block = re.sub(r"[/\s]", "_", innermost) or "network"
            is_in_fp32 = not fp32_modules.isdisjoint(scopes)
        stem = f"{block}/{node.op_type}"
        node.name = f"{stem}_{counts[stem]}" if counts[stem] else stem
        counts[stem] += 1
        name_outputs(node)
        if is_in_fp32:
            in_fp32.append(node)
    return in_fp32


def _clear_exporters_metadata(model: ir.Model) -> None:
    """Removes the exporter's notes, whose stack traces hold this machine's paths. Stable sorts keep their mark."""
    stable_sorts = [node for node in sorts(model) if STABLE in node.metadata_props]
    common.ClearMetadataAndDocStringPass()(model)
    for value in (*model.graph.inputs, *model.graph.outputs, *model.graph.initializers.values()):
        value.metadata_props.clear()
    for node in stable_sorts:
        node.metadata_props[STABLE] = "1"
