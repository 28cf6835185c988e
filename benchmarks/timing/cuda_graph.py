"""Our deployable form in PyTorch, in FP16 and under a CUDA graph. Its time is PyTorch's, and not an engine's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.export.passes import move_to_device_pass
from torch.utils._pytree import tree_map_only

from export.forms.table import FP32_MODULES, deployable
from runtime.bundle.choices import LEAN


def half_form(network: nn.Module, example: Tensor) -> nn.Module:
    """The deployable form in FP16, with FP32 where the graph has it, and its constants on the device for a capture."""

    def cast(dtype: torch.dtype, tensors: Any) -> Any:
        return tree_map_only(Tensor, lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor, tensors)

    form = deployable(network, LEAN).to(example)
    for module in form.modules():
        if isinstance(module, FP32_MODULES):
            module.register_forward_pre_hook(lambda _, inputs: cast(torch.float32, inputs))
            module.register_forward_hook(lambda _, __, result: cast(example.dtype, result))
    with torch.no_grad():
        # The exporter leaves literal tensors on the CPU, and their copies cannot be captured.
        return move_to_device_pass(torch.export.export(form, (example,)), example.device).module()


def captured(network: nn.Module, example: Tensor) -> Callable[[Tensor], Tensor]:
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            network(example)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = network(example)

    def replay(image: Tensor) -> Tensor:
        example.copy_(image)
        graph.replay()
        return result

    return replay
