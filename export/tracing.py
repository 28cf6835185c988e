"""PyTorch module to a static FP32 ONNX graph whose nodes are named after their blocks."""

from __future__ import annotations

import ast
import logging
import warnings
from collections import Counter

import onnx_ir as ir
import onnxscript.optimizer
import torch
from onnx_ir.passes import common
from torch import nn

from calibration.graphs import name_outputs, tidy
from calibration.half import ALWAYS_FP32
from export.deployable import FP32_MODULES
from runtime.sizes import Size

#: The newest that TensorRT 10.3 reads.
OPSET = 20


def trace(module: nn.Module, size: Size) -> ir.Model:
    """Input `image` and output `result`, both float [1, 3, height, width]."""
    for chatty in ("torch.onnx", "onnxscript"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            module,
            (torch.empty(1, 3, size.height, size.width),),
            input_names=["image"],
            output_names=["result"],
            opset_version=OPSET,
            dynamo=True,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    model = program.model
    common.InlinePass()(model)
    # Weights may be sliced or transposed here, so the limits are above the largest; none may be expanded.
    onnxscript.optimizer.fold_constants(
        model, onnx_shape_inference=True, input_size_limit=1 << 24, output_size_limit=1 << 18
    )
    common.RemoveUnusedNodesPass()(model)
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    common.IdentityEliminationPass()(model)
    common.RemoveUnusedOpsetsPass()(model)
    _name_nodes(model, module)
    return tidy(model)


def _name_nodes(model: ir.Model, module: nn.Module) -> None:
    in_fp32 = {name for name, child in module.named_modules() if isinstance(child, FP32_MODULES)}
    counts: Counter[str] = Counter()
    block, marked = "network", False
    for node in model.graph:
        # The last scope is the operator itself. A node that folding made has none, and stays with the one before.
        if text := node.metadata_props.get("pkg.torch.onnx.name_scopes"):
            scopes = ast.literal_eval(text)[:-1]
            block, marked = scopes[-1] if scopes and scopes[-1] else "network", not in_fp32.isdisjoint(scopes)
        stem = f"{block}/{node.op_type}"
        node.name = f"{stem}_{counts[stem]}" if counts[stem] else stem
        counts[stem] += 1
        name_outputs(node)
        node.metadata_props.clear()  # It holds stack traces, with this machine's paths.
        if marked:
            node.metadata_props[ALWAYS_FP32] = "1"
    for value in (*model.graph.inputs, *model.graph.outputs, *model.graph.initializers.values()):
        value.metadata_props.clear()
    model.graph.metadata_props.clear()
