"""The FP16 plans that a build tries: which nodes stay in FP32."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np
import onnx_ir as ir

from calibration.fp16.conversion import is_float, unsafe_in_half
from calibration.fp16.overflow import overflowing_nodes
from calibration.layers import multiply_accumulates, weight_layers
from calibration.plan import REST_OF_BLOCK, Layer, Plan, check_plan
from calibration.plan_upgrade import upgrade_plan
from export.candidates.ladder import MoreFp32
from export.parity.gate import Case
from export.request.job import Job
from onnx_graphs import block_of, name_of
from runtime.frames import Size

logger = logging.getLogger("fairweather.export")


def find_overflow(job: Job, models: Mapping[Size, ir.Model], cases: Mapping[Size, Sequence[Case]]) -> dict[str, float]:
    """The nodes that meet values too large for FP16, with their peaks, on the gate's frames and all the user's."""
    found: dict[str, float] = {}
    for size, model in models.items():
        gate_frames = (case.scene.frame for case in cases[size])
        own_scenes = chain(job.frames.for_calibration(size), job.frames.for_search(size)) if job.frames else ()
        own_frames = (scene.frame for scene in own_scenes)
        found |= overflowing_nodes(model, chain(gate_frames, own_frames))
    return found


def unmended_overflow(job: Job, models: Mapping[Size, ir.Model], cases: Mapping[Size, Sequence[Case]]) -> str:
    """A clause that names the nodes which the user's plan leaves to overflow, if there are any."""
    assert job.plan is not None
    safe = set().union(*map(job.plan.in_fp32, models.values()))
    found = {name: peak for name, peak in find_overflow(job, models, cases).items() if name not in safe}
    nodes = ", ".join(f"{name} ({peak:.3g})" for name, peak in found.items())
    return f"; these nodes meet values too large for FP16, so put them in fp32: {nodes}" if found else ""


def half_plan(models: Mapping[Size, ir.Model], overflow: Mapping[str, float]) -> Plan:
    for name, peak in overflow.items():
        logger.info(f"  {name} stays in FP32: it meets values of {peak:.3g}")
    layers = {name: Layer(precision="fp16") for model in models.values() for name in weight_layers(model)}
    return Plan(layers=layers).with_fp32(overflow)


def users_plan(job: Job, models: Mapping[Size, ir.Model]) -> Plan:
    """The user's plan, upgraded to the current format. Raises if it does not fit these graphs."""
    assert job.plan is not None
    plan = upgrade_plan(job.plan, list(models.values()))
    check_plan(plan, list(models.values()))
    return plan


def with_more_fp32(plan: Plan, model: ir.Model, more: MoreFp32, suspect: str | None) -> Plan:
    if isinstance(more, float):
        return with_fp32_start(plan, model, more)
    return with_fp32_block(plan, model, suspect) if more == "suspect" and suspect else plan


def with_fp32_block(plan: Plan, model: ir.Model, block: str) -> Plan:
    """The plan with a block, and all within it, in FP32."""
    nodes = [node for node in _half_nodes(model) if f"{block_of(node)}.".startswith(f"{block}.")]
    return _with_fp32(plan, model, nodes)


def with_fp32_start(plan: Plan, model: ir.Model, share: float) -> Plan:
    """The plan with the first `share` of the arithmetic in FP32. Later layers amplify an early error."""
    nodes = _half_nodes(model)
    so_far = np.cumsum([multiply_accumulates(node) for node in nodes])
    count = int(np.searchsorted(so_far, share * so_far[-1], side="right")) if nodes else 0
    return _with_fp32(plan, model, nodes[:count]) if count < len(nodes) else plan


def _half_nodes(model: ir.Model) -> list[ir.Node]:
    in_fp32 = unsafe_in_half(model)
    return [node for node in model.graph if is_float(node) and node.name not in in_fp32]


def _with_fp32(plan: Plan, model: ir.Model, nodes: Sequence[ir.Node]) -> Plan:
    layers = weight_layers(model)
    return plan.with_fp32(name_of(node) if node.name in layers else block_of(node) + REST_OF_BLOCK for node in nodes)
