"""Plans of formats 1 and 2, for today's graphs. Some blocks were deployed in other forms then, with other nodes."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir

from calibration.fp16.conversion import is_float
from calibration.layers import weight_layers
from calibration.plan import ABSORBED, PLAN_FORMAT, REST_OF_BLOCK, SECTIONS, Plan
from onnx_graphs import block_of, name_of

_NOW_CONVOLUTIONS = re.compile(r"(\.(expand|contract))/MatMul$")
#: Layers that saw the map shuffled in format 1, with a quarter of the channels.
_NOW_UNSHUFFLED = re.compile(r"\.feed_forward\.dwconv_(5|dilated)/Conv$")
#: The layers of window attention's position bias, which is now a constant.
_PRECOMPUTED = re.compile(r"\.windows\.meta\.\d/")
#: Layers whose inputs end in another number of zero channels; the depthwise one reads two such maps.
_PADDED = re.compile(r"\.(?:feed_forward|gated)\.(dwconv|project_out)/Conv$")
_REWRITTEN = re.compile(
    r"(.*(?:\.(?:attention|block|contract|cross|curves|expand|feed_forward|lookup|scores)|generator\.\d+|norm\d?"
    r"|(?:(?:en|de)coder\.\d+|refinement)(?:\.\d+)?|local_branch\.\d\.1|selections\.\d|stages\.\d\.\d+))"
    r"(?:\.windows)?/(\*|[A-Za-z0-9]+)(?:[_/].*)?"
)


def upgrade_plan(plan: Plan, models: Sequence[ir.Model]) -> Plan:
    if plan.format == PLAN_FORMAT:
        return plan
    nodes = [node for model in models for node in model.graph if is_float(node)]
    names, blocks = set(map(name_of, nodes)), set(map(block_of, nodes))
    layers = {name: layer for model in models for name, layer in weight_layers(model).items()}
    absorbed = {name for model in models for name in model.metadata_props.get(ABSORBED, "").split()}

    plan = plan.without(
        {name for title in SECTIONS for name in getattr(plan, title) if _PRECOMPUTED.search(name)} - names
    )

    def renamed(name: str) -> str:
        new = _NOW_CONVOLUTIONS.sub(r"\1/Conv", name)
        return new if new in names else name

    sections = {title: {renamed(name): entry for name, entry in getattr(plan, title).items()} for title in SECTIONS}
    for vectors, of_zeros in ((sections["equalisation"], 1), (sections["input_means"], 0)):
        for name, vector in vectors.items():
            if plan.format == 1 and _NOW_UNSHUFFLED.search(name):
                vectors[name] = np.repeat(vector, 4).tolist()
            elif name in layers and (padded := _PADDED.search(name)):
                maps = np.array_split(vector, 2 if padded[1] == "dwconv" else 1)
                width = layers[name].channels // len(maps)
                vectors[name] = [x for part in maps for x in [*part.tolist(), *[of_zeros] * 16][:width]]

    # Other nodes of a rewritten block have no one successor, so FP32 for one of them becomes FP32 for them all.
    for name, entry in list(sections["layers"].items()):
        old = _REWRITTEN.fullmatch(name)
        if old and name not in layers and name not in absorbed and (old[2] == "*" or onnx.defs.has(old[2])):
            if entry.precision != "int8":
                del sections["layers"][name]
            if entry.precision == "fp32":
                successors = blocks & {old[1], f"{old[1]}.mish"}
                sections["layers"] |= {block + REST_OF_BLOCK: entry for block in sorted(successors)}
    return Plan.model_validate(sections)
