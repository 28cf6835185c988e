"""The ways in which a frame is restored for scoring: the reference, our graph in each precision, or a bundle."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import nn

from benchmarks.graphs import float_graph
from benchmarks.scores import Restore
from benchmarks.subjects import Subject, bundle_sampling
from calibration.emulation import round_every_half
from calibration.graphs import as_image, open_session
from calibration.plan import Plan, read_plan
from calibration.plan_upgrade import upgrade_plan
from export.deployable import copy_of
from export.network_graph import deployed_graph
from export.reference import explained
from export.sampling import Sampling
from networks import restore_values
from runtime import FairweatherError, NonFiniteError, Restorer, restore_picture
from runtime.bundle import PLAN, Bundle
from runtime.images import Frame, to_frame
from runtime.manifest import Precision
from runtime.sizes import Size

REFERENCE, ROUNDED_REFERENCE = "Reference", "Reference, 8 bits"


def open_reference(network: nn.Module) -> Restore:
    """Papers score the result before it is rounded. A deployed graph rounds, so it stands beside the second row."""
    network = copy_of(network).cuda() if torch.cuda.is_available() else network

    def restore(frame: Frame) -> dict[str, Any]:
        with explained(frame):
            levels = 255 * restore_values(network, frame)
        return {REFERENCE: levels, ROUNDED_REFERENCE: np.rint(levels)}

    return restore


def open_graph(name: str, model: ir.Model, plan: Plan | None) -> Restore:
    """In ONNX Runtime, with every FP16 result rounded as on a GPU."""
    session = open_session(round_every_half(deployed_graph(model, plan)))

    def restore(frame: Frame) -> dict[str, Any]:
        with explained(frame):
            result = session.run(None, as_image(frame))[0][0]
        if not np.isfinite(result).all():
            raise NonFiniteError("the result is not finite")
        return {name: to_frame(result.transpose(1, 2, 0))}

    return restore


def open_bundle(restorer: Restorer) -> Restore:
    name = f"Bundle, {restorer.bundle.manifest.precision.upper()} on {restorer.backend}"
    return lambda frame: {name: restore_picture(restorer, frame)}


def network_restorers(
    subject: Subject, bundle: Bundle | None, sampling: Sampling | None, precisions: Sequence[Precision], size: Size
) -> dict[str, Callable[[], Restore]]:
    """A bundle gives its plan and its lowering, which then serve at any size."""

    def ours(name: str, precision: Precision) -> Restore:
        model = float_graph(subject, size, bundle_sampling(bundle) if bundle else sampling)
        has_plan = bundle and PLAN in bundle.manifest.files
        plan = upgrade_plan(read_plan(bundle.path / PLAN), [model]) if bundle and has_plan else Plan(layers={})
        if precision == "int8" and not plan.named("int8"):
            raise FairweatherError("INT8 needs a calibrated plan; give an INT8 bundle and its --checkpoint")
        return open_graph(name, model, {"fp32": None, "fp16": plan.with_int8(()), "int8": plan}[precision])

    graphs = {(name := f"Ours, {precision.upper()}"): partial(ours, name, precision) for precision in precisions}
    return {REFERENCE: lambda: open_reference(subject.at(size)), **graphs}
