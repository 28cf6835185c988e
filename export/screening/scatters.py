"""Scatters that write two values to one place. A CPU keeps the last, so the gate passes; a GPU may keep either."""

from __future__ import annotations

import onnx_ir as ir

import weather
from export.screening.trial_runs import noise_frame
from onnx_graphs import FLOAT, Builder, as_image, inputs_of, name_of, open_session, tidy
from runtime.frames import Size

#: As a share of the largest value. Two writes that differ by less give one result.
_ROUNDING = 1e-5


def clashing_scatters(model: ir.Model, size: Size) -> list[str]:
    """The names of the scatters that clash on a built-in frame or on noise.

    Each scatter's result is read back at its indices. If that is not what it wrote, one write has replaced another.
    """
    if not _scatters(model):
        return []
    model = model.clone()
    scatters = _scatters(model)
    for node in scatters:
        op = Builder(model.graph, f"{name_of(node)}/read_back")
        _, places, updates = inputs_of(node)
        if node.op_type == "ScatterND":
            kept = op("GatherND", node.outputs[0], places)
        else:
            kept = op("GatherElements", node.outputs[0], places, axis=node.attributes.get_int("axis", 0))
        written = op("Cast", updates, to=int(FLOAT))
        lost = op("Abs", op("Sub", op("Cast", kept, to=int(FLOAT)), written))
        allowed = op("Mul", op("ReduceMax", op("Abs", written)), op.constant(_ROUNDING))
        model.graph.outputs.append(op("Greater", op("ReduceMax", lost), allowed))
        model.graph.insert_after(node, op.nodes)
    session = open_session(tidy(model))
    frames = [weather.ordinary_scenes(*size)[0].frame, noise_frame(size)]
    runs = [session.run(None, as_image(frame))[1:] for frame in frames]
    return [name_of(node) for node, *verdicts in zip(scatters, *runs, strict=True) if any(verdicts)]


def _scatters(model: ir.Model) -> list[ir.Node]:
    scatters = [node for node in model.graph if node.op_type in ("ScatterElements", "ScatterND")]
    return [node for node in scatters if node.attributes.get_string("reduction", "none") == "none"]
