"""The passes in order: those that come before a precision plan is made, and those that turn it into a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import onnx_ir as ir

from calibration.fp16.conversion import (
    keep_coordinates_in_fp32,
    keep_picture_in_fp32,
    mark_fp32,
    mistyped_nodes,
    rounding_coordinates,
    rounding_the_picture,
    to_half,
    unmarked,
)
from calibration.int8.quantise import quantise, unquantised
from calibration.plan import Plan
from export.passes.classic_rules import needs_fp32_on_a_board
from export.passes.direct_indices import direct_indices
from export.passes.explicit_attributes import explicit_attributes
from export.passes.fold_affine import fold_affine
from export.passes.group_top_k import MOST_IN_SERIES, group_top_k, serial_sorts
from export.passes.half_cosines import half_cosines
from export.passes.half_instance_norms import half_instance_norms
from export.passes.limits import LONGEST_SORT
from export.passes.long_averages import long_averages
from export.passes.pad_in_place import pad_in_place
from export.passes.plain_operators import plain_operators
from export.passes.share_reductions import share_reductions
from export.passes.shorten_sorts import long_sorts, shorten_sorts
from export.passes.split_convolutions import split_convolutions
from onnx_graphs import has_static_shapes, name_of

#: Under this key a graph says whether it is laid out for a "cpu" or an "engine".
LAYOUT = "fairweather.layout"


class Pass(NamedTuple):
    rewrite: Callable[[ir.Model], ir.Model]
    #: What must hold after the rewrite, in words.
    ensures: str
    #: Finds the nodes for which it does not hold.
    find_violations: Callable[[ir.Model], Sequence[ir.Node]]


def _without_shapes(model: ir.Model) -> list[ir.Node]:
    return [node for node in model.graph if not has_static_shapes(node)]


def _keeping_shapes(rewrite: Callable[[ir.Model], ir.Model]) -> Pass:
    return Pass(rewrite, "every shape is still known", _without_shapes)


def before_the_plan(model: ir.Model) -> ir.Model:
    """Prepares a traced graph for planning, in place. A pass here that renames a layer needs a new plan format."""
    return _run(
        model,
        Pass(shorten_sorts, f"no TopK keeps more than {LONGEST_SORT} values", long_sorts),
        Pass(keep_picture_in_fp32, "the picture is rounded only on its way into a layer", rounding_the_picture),
        Pass(keep_coordinates_in_fp32, "no sampling grid is rounded", rounding_coordinates),
    )


def deployed_graph(model: ir.Model, plan: Plan | None) -> ir.Model:
    """A copy of the graph as it ships under a plan, or in FP32 with none. The gate and the INT8 search both run it."""
    for_cpu = model.metadata_props.get(LAYOUT) == "cpu"
    exact_rewrites = [
        _keeping_shapes(plain_operators),
        _keeping_shapes(explicit_attributes),
        Pass(group_top_k, f"no TopK of a few values takes over {MOST_IN_SERIES} sorts in series", serial_sorts),
        _keeping_shapes(direct_indices),
        _keeping_shapes(fold_affine),
        _keeping_shapes(split_convolutions),
    ]
    half_rewrites = [_keeping_shapes(half_cosines)]
    if for_cpu:
        exact_rewrites += [_keeping_shapes(share_reductions), _keeping_shapes(long_averages)]
    else:
        exact_rewrites.append(_keeping_shapes(pad_in_place))
        half_rewrites.append(_keeping_shapes(half_instance_norms))
    if plan is None:
        return _run(model.clone(), *exact_rewrites)

    in_fp32 = set(plan.in_fp32(model)) | {name_of(node) for node in model.graph if needs_fp32_on_a_board(node)}
    return _run(
        model.clone(),
        Pass(partial(quantise, plan=plan), "the plan's INT8 layers are quantised", partial(unquantised, plan=plan)),
        Pass(partial(mark_fp32, names=in_fp32), "the plan's FP32 nodes stay in FP32", partial(unmarked, names=in_fp32)),
        *exact_rewrites,
        *half_rewrites,
        Pass(to_half, "each node has one precision, and marked arithmetic is in FP32", mistyped_nodes),
    )


def _run(model: ir.Model, *passes: Pass) -> ir.Model:
    for step in passes:
        model = step.rewrite(model)
        violations = step.find_violations(model)
        if violations:
            raise ir.passes.PostconditionError(f"{violations[0].name} breaks a pass's promise that {step.ensures}")
    return model
