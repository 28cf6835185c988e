"""Plans of format 1, for today's graphs. Some blocks were deployed in other forms then, with other nodes."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir

from calibration.fp16.conversion import is_float
from calibration.graphs import block_of, name_of
from calibration.layers import weight_layers
from calibration.plan import PLAN_FORMAT, REST_OF_BLOCK, SECTIONS, Plan

_NOW_CONVOLUTIONS = re.compile(r"(\.(expand|contract))/MatMul$")
#: Layers that saw the map shuffled in format 1, with a quarter of the channels.
_NOW_UNSHUFFLED = re.compile(r"\.feed_forward\.dwconv_(5|dilated)/Conv$")
_REWRITTEN = re.compile(
    r"(.*(?:\.(?:attention|block|contract|cross|curves|expand|feed_forward|lookup|scores)|generator\.\d+|norm\d?"
    r"|(?:(?:en|de)coder\.\d+|refinement)\.\d+|local_branch\.\d\.1))/([A-Za-z0-9]+)(?:[_/].*)?"
)


def upgrade_plan(plan: Plan, models: Sequence[ir.Model]) -> Plan:
    if plan.format == PLAN_FORMAT:
        return plan
    nodes = [node for model in models for node in model.graph if is_float(node)]
    names, layers = set(map(name_of, nodes)), {name for model in models for name in weight_layers(model)}

    def renamed(name: str) -> str:
        new = _NOW_CONVOLUTIONS.sub(r"\1/Conv", name)
        return new if new in names else name

    sections = {title: {renamed(name): entry for name, entry in getattr(plan, title).items()} for title in SECTIONS}
    for vectors in (sections["equalisation"], sections["input_means"]):
        vectors |= {name: np.repeat(x, 4).tolist() for name, x in vectors.items() if _NOW_UNSHUFFLED.search(name)}

    # Other nodes of a rewritten block have no one successor, so FP32 for one of them becomes FP32 for them all.
    for name, entry in list(sections["layers"].items()):
        old = _REWRITTEN.fullmatch(name)
        if old and name not in layers and onnx.defs.has(old[2]) and entry.precision == "fp32":
            del sections["layers"][name]
            blocks = {old[1], f"{old[1]}.mish"}.intersection(map(block_of, nodes))
            sections["layers"] |= {block + REST_OF_BLOCK: entry for block in sorted(blocks)}
    return Plan.model_validate(sections)
