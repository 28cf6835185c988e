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
from benchmarks.subjects.subject import Entry, Subject, open_entries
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


def open_restorers(sources: Sequence[str], fit: Fit | None) -> dict[str, Callable[[Frame], Frame]]:
    """By label: a bundle on its best backend, or a model's reference. Each gives a frame of the size that it takes."""

    def opened(entry: Entry) -> Callable[[Frame], Frame]:
        if entry.subject:
            reference = open_reference(entry.subject.whole)
            return lambda frame: resize(reference(frame)[ROUNDED_REFERENCE].astype("uint8"), *Size.of(frame))
        assert entry.bundle is not None
        restorer = Restorer(entry.bundle.path)
        return lambda frame: resize(restore_picture(restorer, frame, fit), *Size.of(frame))

    return {entry.label: opened(entry) for entry in open_entries(sources)}


def graph_in(precision: Precision, model: ir.Model, bundle: Bundle | None) -> ir.Model:
    """The graph as it ships in this precision, under the bundle's plan if there is one."""
    has_plan = bundle and PLAN in bundle.manifest.files
    plan = upgrade_plan(read_plan(bundle.path / PLAN), [model]) if bundle and has_plan else Plan(layers={})
    if precision == "int8" and not plan.named("int8"):
        raise FairweatherError("INT8 needs a calibrated plan; give an INT8 bundle and its --checkpoint")
    return deployed_graph(model, {"fp32": None, "fp16": plan.with_int8(()), "int8": plan}[precision])


def network_restorers(
    subject: Subject, bundle: Bundle | None, lowering: Lowering, precisions: Sequence[Precision], size: Size
) -> dict[str, Callable[[], Restore]]:
    """The reference, and our graph in each precision. A bundle's plan and lowering serve at any size."""

    def ours(name: str, precision: Precision) -> Restore:
        model = float_graph(subject, size, subject.lowering or lowering).model
        return open_graph(name, graph_in(precision, model, bundle))

    graphs = {(name := f"Ours, {precision.upper()}"): partial(ours, name, precision) for precision in precisions}
    return {REFERENCE: lambda: open_reference(subject.at(size)), **graphs}
