"""Feeding a build's frames to the calibration package, for the precision plans that it tries."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain

import numpy as np
import onnx_ir as ir
from torch import nn
from tqdm import tqdm

from calibration.budget import Int8Budget
from calibration.frames import spread
from calibration.graphs import block_of, name_of
from calibration.half import is_float, unsafe_in_half
from calibration.layers import multiply_accumulates, weight_layers
from calibration.overflow import overflowing_nodes
from calibration.plan import REST_OF_BLOCK, Layer, Plan
from calibration.search import Search
from calibration.statistics import collect_statistics
from calibration.trials import Probe, Trials
from export.gate import Case, beside_result
from export.job import Job
from export.reference import Reference, try_size
from runtime.errors import ModelError
from runtime.images import Frame
from runtime.sizes import Size
from weather import Scene, hard_scenes

logger = logging.getLogger("fairweather.export")

#: Plans are tried on crops of this size.
_PROBE = Size(256, 192)
_ORDINARY_PROBES = 6
_FP32_SHARES = (0.1, 0.25, 0.5)


def find_overflow(job: Job, models: Mapping[Size, ir.Model], cases: Mapping[Size, Sequence[Case]]) -> dict[str, float]:
    found: dict[str, float] = {}
    for size, model in models.items():
        scenes = chain((case.scene for case in cases[size]), job.calibration_scenes(size) if job.frames else ())
        found |= overflowing_nodes(model, (scene.frame for scene in scenes))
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


def with_more_fp32(plan: Plan, model: ir.Model, suspect: str | None) -> Iterator[tuple[str, Plan]]:
    """Ever more careful plans, for when FP16 fails the gate. Early rounding matters most: all that follows grows it."""
    safe, layers = unsafe_in_half(model), weight_layers(model)
    nodes = [node for node in model.graph if is_float(node) and node.name not in safe]

    def keeping(count: int, within: str = "") -> Plan:
        chosen = (node for node in nodes[:count] if f"{block_of(node)}.".startswith(within))
        return plan.with_fp32(name_of(x) if x.name in layers else block_of(x) + REST_OF_BLOCK for x in chosen)

    if not nodes:
        return
    if suspect:
        yield suspect, keeping(len(nodes), f"{suspect}.")
    work = np.cumsum([multiply_accumulates(node) for node in nodes])
    for count in dict.fromkeys(int(np.searchsorted(work, share * work[-1], side="right")) for share in _FP32_SHARES):
        if 0 < count < len(nodes):
            yield f"the first {work[count - 1] / work[-1]:.0%} of the work", keeping(count)


def search_int8(
    job: Job, models: Mapping[Size, ir.Model], trace: Callable[[Size], ir.Model], reference: Reference, start: Plan
) -> Search:
    """Calibrates at the first size. The gate then judges the plan at every size."""
    size = job.sizes[0]
    statistics = collect_statistics(models[size], _calibration_frames(job, size))
    crop = Size(*map(min, size, _PROBE))
    crop = crop if _takes(job.network, crop) else size
    assert job.max_loss is not None
    probes = []
    for scene in tqdm(_crops(job, size, crop), desc="Reference on crops", unit="frame"):
        restored, floor = reference.answer(scene.frame, scene.objects)
        scene = beside_result(scene, restored)
        probes.append(Probe(scene.frame, restored, floor, scene.clean, scene.objects, scene.hard))
    trials = Trials(models[crop] if crop in models else trace(crop), probes, Int8Budget(job.max_loss))
    return Search(models[size], statistics, trials, start)


def _takes(network: nn.Module, size: Size) -> bool:
    """A user's own model may have one size only."""
    try:
        try_size(network, size)
    except ModelError:
        return False
    return True


def _hard_scenes(frame: Frame) -> list[Scene]:
    """The gate's kinds, on other pixels. Without them, INT8's ranges would clip lamps and sky."""
    return hard_scenes(frame, white=253, flat=(28, 30, 36))[:5]


def _calibration_frames(job: Job, size: Size) -> Iterator[Frame]:
    for index, scene in enumerate(job.calibration_scenes(size)):
        yield scene.frame
        if index == 0:
            yield from (hard.frame for hard in _hard_scenes(scene.frame))


def _crops(job: Job, size: Size, crop: Size) -> list[Scene]:
    count = job.frames.calibration_count if job.frames else sum(1 for _ in job.calibration_scenes(crop))
    chosen, rng, crops = spread(count, _ORDINARY_PROBES), np.random.default_rng(0), []
    for index, scene in enumerate(job.calibration_scenes(size)):
        if index in chosen:
            left, top = rng.integers(np.subtract(size, crop) + 1)
            window = np.s_[top : top + crop.height, left : left + crop.width]
            clean = scene.clean[window].copy() if job.has_truth and scene.clean is not None else None
            crops.append(Scene(scene.name, scene.frame[window].copy(), clean))
    return crops + _hard_scenes(crops[0].frame)
