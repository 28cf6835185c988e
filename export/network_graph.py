"""A reference network as the FP32 graph that every precision starts from."""

from __future__ import annotations

import onnx_ir as ir
from torch import nn

from calibration.half import keep_picture_in_fp32
from export.deployable import deployable
from export.short_sorts import shorten_sorts
from export.tracing import trace
from runtime.manifest import Lowering
from runtime.sizes import Size


def network_graph(network: nn.Module, lowering: Lowering, size: Size) -> ir.Model:
    return keep_picture_in_fp32(shorten_sorts(trace(deployable(network, lowering), size)))
