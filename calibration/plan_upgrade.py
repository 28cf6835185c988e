"""Plans of formats 1 and 2, for today's graphs. Some blocks were deployed in other forms then, with other nodes."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from calibration.fp16.conversion import is_float
from calibration.layers import WeightLayer, weight_layers
from calibration.plan import PLAN_FORMAT, REST_OF_BLOCK, SECTIONS, Layer, Plan, absorbed_layers
from onnx_graphs import block_of, name_of

#: Linear layers that are now 1x1 convolutions.
_NOW_CONVOLUTIONS = re.compile(r"(\.(expand|contract))/MatMul$")
#: Layers that saw the map shuffled in format 1, with a quarter of the channels.
_NOW_UNSHUFFLED = re.compile(r"\.feed_forward\.dwconv_(5|dilated)/Conv$")
#: The layers of window attention's position bias, which is now a constant.
_PRECOMPUTED = re.compile(r"\.windows\.meta\.\d/")
#: Layers whose inputs are now padded with another number of zero channels. The depthwise one reads two such maps.
_PADDED = re.compile(r"\.(?:feed_forward|gated)\.(dwconv|project_out)/Conv$")
#: A node in a block whose form has changed. The groups are the block's name, and the node's operator or "*".
_REWRITTEN = re.compile(
    r"(.*(?:\.(?:attention|block|contract|cross|curves|expand|feed_forward|lookup|scores)|generator\.\d+|norm\d?"
    r"|(?:(?:en|de)coder\.\d+|refinement)(?:\.\d+)?|local_branch\.\d\.1|selections\.\d|stages\.\d\.\d+))"
    r"(?:\.windows)?/(\*|[A-Za-z0-9]+)(?:[_/].*)?"
)


def upgrade_plan(plan: Plan, models: Sequence[ir.Model]) -> Plan:
    """The plan in today's format, for these graphs of one network."""
    if plan.format == PLAN_FORMAT:
        return plan
    nodes = [node for model in models for node in model.graph if is_float(node)]
    names, blocks = set(map(name_of, nodes)), set(map(block_of, nodes))
    layers = {name: layer for model in models for name, layer in weight_layers(model).items()}

    precomputed = {name for title in SECTIONS for name in getattr(plan, title) if _PRECOMPUTED.search(name)}
    plan = plan.without(precomputed - names)

    def renamed(name: str) -> str:
        new = _NOW_CONVOLUTIONS.sub(r"\1/Conv", name)
        return new if new in names else name

    sections = {}
    for title in SECTIONS:
        sections[title] = {renamed(name): entry for name, entry in getattr(plan, title).items()}
    _fit_to_channels(sections["equalisation"], layers, plan.format, padding=1)
    _fit_to_channels(sections["input_means"], layers, plan.format, padding=0)
    _replace_rewritten_nodes(sections["layers"], blocks, unchanged=layers.keys() | absorbed_layers(models))
    return Plan.model_validate(sections)


def _fit_to_channels(
    vectors: dict[str, list[float]], layers: Mapping[str, WeightLayer], version: int, padding: float
) -> None:
    """Gives each vector, in place, one value for each of its layer's channels. A zero channel gets `padding`."""
    for name, vector in vectors.items():
        padded = _PADDED.search(name)
        if version == 1 and _NOW_UNSHUFFLED.search(name):
            vectors[name] = np.repeat(vector, 4).tolist()
        elif padded and name in layers:
            maps = np.array_split(vector, 2 if padded[1] == "dwconv" else 1)
            width = layers[name].channels // len(maps)
            vectors[name] = []
            for values in maps:
                vectors[name] += (values.tolist() + [padding] * 16)[:width]


def _replace_rewritten_nodes(entries: dict[str, Layer], blocks: set[str], unchanged: Collection[str]) -> None:
    """Drops, in place, the entries for nodes of blocks whose form has changed.

    No one node took the place of such a node, so if it was in FP32, its whole block goes to FP32.
    """
    for name, entry in list(entries.items()):
        match = _REWRITTEN.fullmatch(name)
        if not match or name in unchanged:
            continue
        block, operator = match.groups()
        if operator != "*" and not onnx.defs.has(operator):
            continue
        if entry.precision != "int8":
            del entries[name]
        if entry.precision == "fp32":
            for successor in sorted(blocks & {block, f"{block}.mish"}):
                entries[successor + REST_OF_BLOCK] = entry
