"""A reference network as the FP32 graph that every precision starts from, and that graph as it is deployed."""

from __future__ import annotations

import onnx_ir as ir
from torch import nn

from calibration.half import ALWAYS_FP32, keep_picture_in_fp32, to_half
from calibration.plan import ABSORBED, Plan
from calibration.quantise import quantise
from export.deployable import absorbed_layers, deployable
from export.fold_affine import fold_affine
from export.sampled_attention import is_sampled
from export.sampling import SAMPLINGS, Sampling
from export.short_sorts import shorten_sorts
from export.split_convolutions import split_convolutions
from export.tracing import trace
from export.wrapper import own_name
from runtime.sizes import Size

_SAMPLING, SHUFFLES_TIES = "fairweather.sampling", "fairweather.shuffles_ties"


def network_graph(network: nn.Module, sampling: Sampling | None, size: Size, shuffles_ties: bool = False) -> ir.Model:
    """Its layers are the ones that a plan names."""
    model = trace(form := deployable(network, sampling, shuffles_ties), size)
    model.metadata_props[ABSORBED] = " ".join(f"{own_name(name)}/Conv" for name in absorbed_layers(form))
    if shuffles_ties:
        model.metadata_props[SHUFFLES_TIES] = "1"
    if sampling and is_sampled(model):
        model.metadata_props[_SAMPLING] = sampling.name
    return keep_picture_in_fp32(shorten_sorts(model))


def sampling_of(model: ir.Model) -> Sampling | None:
    """None where no map was large enough to be sampled."""
    return SAMPLINGS.get(model.metadata_props.get(_SAMPLING, ""))


def deployed_graph(model: ir.Model, plan: Plan | None) -> ir.Model:
    """A copy in the plan's precisions, or in FP32, with the rewrites that would hide layers from a plan."""
    model, in_fp32 = (quantise(model, plan), plan.in_fp32(model)) if plan else (model, set())
    model = model.clone()
    for node in model.graph:
        if node.name in in_fp32:
            node.metadata_props[ALWAYS_FP32] = "1"
    model = split_convolutions(fold_affine(model))
    return to_half(model) if plan else model
