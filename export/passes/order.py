"""The passes in order: those that come before a precision plan is made, and those that turn it into a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import onnx_ir as ir

from calibration.fp16.conversion import (
    keep_picture_in_fp32,
    mark_fp32,
    mistyped_nodes,
    rounding_the_picture,
    to_half,
    unmarked,
)
from calibration.graphs import has_static_shapes
from calibration.int8.quantise import quantise, unquantised
from calibration.plan import Plan
from export.passes.fold_affine import fold_affine
from export.passes.limits import LONGEST_SORT
from export.passes.shorten_sorts import long_sorts, shorten_sorts
from export.passes.split_convolutions import split_convolutions


class Pass(NamedTuple):
    rewrite: Callable[[ir.Model], ir.Model]
    #: What holds after it, and the function that finds the nodes for which it does not.
    ensures: str
    exceptions: Callable[[ir.Model], Sequence[ir.Node]]


def _without_shapes(model: ir.Model) -> list[ir.Node]:
    return [node for node in model.graph if not has_static_shapes(node)]


def before_the_plan(model: ir.Model) -> ir.Model:
    """In place, on a traced graph. A pass here that renames a layer needs a new plan format."""
    return _run(
        model,
        Pass(shorten_sorts, f"no TopK keeps more than {LONGEST_SORT} values", long_sorts),
        Pass(keep_picture_in_fp32, "the picture is rounded only on its way into a layer", rounding_the_picture),
    )


def deployed_graph(model: ir.Model, plan: Plan | None) -> ir.Model:
    """A copy as it ships under a plan, or in FP32 with none. All that judges or scores a plan runs this graph."""
    exact_rewrites = [
        Pass(fold_affine, "every shape is still known", _without_shapes),
        Pass(split_convolutions, "every shape is still known", _without_shapes),
    ]
    if plan is None:
        return _run(model.clone(), *exact_rewrites)
    in_fp32 = plan.in_fp32(model)
    return _run(
        model.clone(),
        Pass(partial(quantise, plan=plan), "the plan's INT8 layers are quantised", partial(unquantised, plan=plan)),
        Pass(partial(mark_fp32, names=in_fp32), "the plan's FP32 nodes stay in FP32", partial(unmarked, names=in_fp32)),
        *exact_rewrites,
        Pass(to_half, "each node has one precision, and marked arithmetic is in FP32", mistyped_nodes),
    )


def _run(model: ir.Model, *passes: Pass) -> ir.Model:
    for step in passes:
        if nodes := step.exceptions(model := step.rewrite(model)):
            raise ir.passes.PostconditionError(f"{nodes[0].name} breaks a pass's promise that {step.ensures}")
    return model
