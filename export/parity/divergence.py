"""When parity fails: the first block whose result is farther from the reference's than the reference's own noise."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from calibration.fp16.emulation import round_every_half
from calibration.plan import Plan
from export.forms.tracing import trace
from export.parity.sort_noise import HalfKeySorts
from export.passes.order import deployed_graph
from export.sources.onnx_network import OnnxNetwork
from export.sources.wrapper import own_name
from networks import restore_values
from onnx_graphs import (
    FLOAT,
    Builder,
    as_image,
    block_of,
    name_of,
    open_session,
    producer_of,
    shape_of,
    tidy,
)
from runtime.frames import Frame, Size


class _Sample(NamedTuple):
    """The shape of a block's result, and some of its values."""

    shape: tuple[int, ...]
    values: NDArray[np.float32]


#: By block, in the order in which the blocks end.
_Results = dict[str, _Sample]

#: The most values that are kept of one result.
_SAMPLE = 8191
#: A block diverges when its error is above this many times the noise, and above what FP16's rounding explains.
_TIMES_THE_NOISE, _LEAST_ERROR = 4, 0.01


def _places(count: int) -> NDArray[np.int64]:
    """The flat indices at which a result of this many values is sampled. They are the same every time."""
    return np.arange(count) if count <= _SAMPLE else np.random.default_rng(0).integers(count, size=_SAMPLE)


def _of_module(network: nn.Module, frame: Frame) -> _Results:
    found: _Results = {}

    def keep(name: str, _: nn.Module, __: object, result: object) -> None:
        if name and isinstance(result, Tensor):
            found.pop(name, None)
            values = result.flatten()[_places(result.numel())]
            found[name] = _Sample(tuple(result.shape), values.float().numpy())

    with ExitStack() as hooks:
        for name, module in network.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):  # Those take no hooks.
                hooks.enter_context(module.register_forward_hook(partial(keep, own_name(name))))
        restore_values(network, frame)
    return found


def _block_ends(model: ir.Model) -> dict[str, str]:
    """The name of each block's result, in the order in which blocks end."""
    ends: dict[str, str] = {}
    for node in model.graph:
        parts = block_of(node).split(".")
        if node.op_type != "Cast" and node.outputs[0].dtype == FLOAT:
            for depth in range(len(parts), 0, -1):  # The node's own block, and then each that holds it.
                block = ".".join(parts[:depth])
                ends.pop(block, None)
                ends[block] = name_of(node.outputs[0])
    return ends


def _of_graph(model: ir.Model, ends: Mapping[str, str], frame: Frame) -> _Results:
    """Runs the graph and samples each block's result. A block that a pass has folded into the next is left out."""
    model = model.clone()
    values = ir.convenience.create_value_mapping(model.graph, include_subgraphs=False)
    found = {block: values[name] for block, name in ends.items() if name in values}
    for block, value in found.items():
        op = Builder(model.graph, f"{block}/sample")
        sample = op("Gather", op("Reshape", value, [-1]), _places(int(np.prod(shape_of(value)))).tolist())
        model.graph.outputs.append(op.cast(sample, FLOAT))
        model.graph.insert_after(producer_of(value), op.nodes)
    samples = open_session(round_every_half(tidy(model))).run(None, as_image(frame))[1:]
    results = {}
    for (block, value), sample in zip(found.items(), samples, strict=True):
        results[block] = _Sample(shape_of(value), sample)
    return results


def _errors(results: _Results, expected: _Results) -> dict[str, float]:
    """The relative error of each block that both have, in the same shape. A NaN counts as infinite."""
    errors = {}
    for block, wanted in expected.items():
        if block in results and results[block].shape == wanted.shape:
            error = np.linalg.norm(results[block].values - wanted.values) / (np.linalg.norm(wanted.values) + 1e-12)
            errors[block] = float(np.nan_to_num(error, nan=np.inf))
    return errors


def first_divergence(network: nn.Module, model: ir.Model, plan: Plan | None, frame: Frame) -> tuple[str, float] | None:
    """The block, and its error as a share of its result. `model` is the network's FP32 graph."""
    noise = HalfKeySorts("shuffled")
    if any(isinstance(module, OnnxNetwork) for module in network.modules()):
        plain = trace(network, Size.of(frame))
        ends = _block_ends(plain)
        expected = _of_graph(plain, ends, frame)
        disturbed = _of_graph(noise.disturb_graph(lambda: plain), ends, frame)
    else:
        expected = _of_module(network, frame)
        with noise:
            disturbed = _of_module(network, frame)
    floors = _errors(disturbed, expected)
    deployed = _of_graph(deployed_graph(model, plan), _block_ends(model), frame)
    for name, error in _errors(deployed, expected).items():
        if error > max(_TIMES_THE_NOISE * floors.get(name, 0), _LEAST_ERROR):
            return name, error
    return None
