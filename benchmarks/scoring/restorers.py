"""The ways in which a frame is restored for scoring: the reference, our graph in each precision, or a bundle."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import nn

from benchmarks.scoring.scores import Restore
from benchmarks.subjects.graphs import float_graph
from benchmarks.subjects.subject import Subject
from calibration.fp16.emulation import round_every_half
from calibration.plan import Plan, read_plan
from calibration.plan_upgrade import upgrade_plan
from export.parity.reference import explained
from export.passes.order import deployed_graph
from export.sources.wrapper import copy_of
from networks import restore_values
from onnx_graphs import as_image, open_session
from runtime import FairweatherError, NonFiniteError
from runtime.bundle.choices import Lowering, Precision
from runtime.bundle.folder import PLAN, Bundle
from runtime.fit import Fit, restore_picture
from runtime.frames import Frame, Size, resize, to_frame
from runtime.restorer import Restorer

REFERENCE, ROUNDED_REFERENCE = "Reference", "Reference, 8 bits"


def open_reference(network: nn.Module) -> Restore:
    """Gives the result unrounded, as papers score it, and in 8 bits, as a deployed graph gives it."""
    network = copy_of(network).cuda() if torch.cuda.is_available() else network

    def restore(frame: Frame) -> dict[str, Any]:
        with explained(frame):
            levels = 255 * restore_values(network, frame)
        return {REFERENCE: levels, ROUNDED_REFERENCE: np.rint(levels)}

    return restore


def open_graph(name: str, graph: ir.Model) -> Restore:
    """In ONNX Runtime, with every FP16 result rounded as on a GPU."""
    session = open_session(round_every_half(graph))

    def restore(frame: Frame) -> dict[str, Any]:
        with explained(frame):
            result = session.run(None, as_image(frame))[0][0]
        if not np.isfinite(result).all():
            raise NonFiniteError("the result is not finite")
        return {name: to_frame(result.transpose(1, 2, 0))}

    return restore


def open_bundle(restorer: Restorer) -> Restore:
    name = f"Bundle, {restorer.precision.upper()} on {restorer.backend}"
    return lambda frame: {name: restore_picture(restorer, frame)}


def plain_restorers(subjects: Sequence[Subject], fit: Fit | None = None) -> dict[str, Callable[[Frame], Frame]]:
    """By label: a model's reference, or a bundle on its best backend. Each gives an 8-bit frame of its input's size."""

    def opened(subject: Subject) -> Callable[[Frame], Frame]:
        if subject.bundle:
            restorer = Restorer(subject.bundle.path)
            return lambda frame: resize(restore_picture(restorer, frame, fit), *Size.of(frame))
        reference = open_reference(subject.whole)
        return lambda frame: resize(reference(frame)[ROUNDED_REFERENCE].astype("uint8"), *Size.of(frame))

    return {subject.label: opened(subject) for subject in subjects}


def graph_in(precision: Precision, model: ir.Model, bundle: Bundle | None) -> ir.Model:
    """The graph as it ships in this precision, under the bundle's plan if there is one."""
    plan = Plan(layers={})
    if bundle and PLAN in bundle.manifest.files:
        plan = upgrade_plan(read_plan(bundle.path / PLAN), [model])
    if precision == "int8" and not plan.named("int8"):
        raise FairweatherError("INT8 needs a calibrated plan; give an INT8 bundle and its --checkpoint")
    return deployed_graph(model, {"fp32": None, "fp16": plan.with_int8(()), "int8": plan}[precision])


def network_restorers(
    subject: Subject, lowering: Lowering, precisions: Sequence[Precision], size: Size
) -> dict[str, Callable[[], Restore]]:
    """Openers of the reference, and of our graph in each precision. A bundle's plan and lowering fit any size."""

    def ours(name: str, precision: Precision) -> Restore:
        model = float_graph(subject, size, subject.lowering or lowering).model
        return open_graph(name, graph_in(precision, model, subject.bundle))

    names = {f"Ours, {precision.upper()}": precision for precision in precisions}
    graphs = {name: partial(ours, name, precision) for name, precision in names.items()}
    return {REFERENCE: lambda: open_reference(subject.at(size)), **graphs}
