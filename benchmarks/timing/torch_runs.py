"""One timed run in PyTorch: eager, compiled, or our deployable form under a CUDA graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from benchmarks.subjects.subject import open_subject
from benchmarks.timing.runs import Run, timed_steps
from export.forms.table import FP32_MODULES, deployable
from runtime.bundle.manifest import LEAN
from runtime.frames import Frame

Mode = Literal["eager", "compile", "cuda graph"]


def half_form(network: nn.Module, example: Tensor) -> nn.Module:
    """The deployable form in FP16, with FP32 where the graph has it, and its constants on the device for a capture."""

    def cast(dtype: torch.dtype, tensors: Any) -> Any:
        return tree_map_only(Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, tensors)

    form = deployable(network, LEAN).to(example)
    for module in (module for module in form.modules() if isinstance(module, FP32_MODULES)):
        module.register_forward_pre_hook(lambda _, inputs: cast(torch.float32, inputs))
        module.register_forward_hook(lambda _, __, result: cast(example.dtype, result))
    with torch.no_grad():
        return torch.export.export(form, (example,)).module()


def _captured(network: nn.Module, example: Tensor) -> Callable[[Tensor], Tensor]:
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            network(example)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = network(example)

    def replay(image: Tensor) -> Tensor:
        example.copy_(image)
        graph.replay()
        return result

    return replay


def open_torch(frame: Frame, threads: int, given: str, mode: Mode, half: bool) -> Run:
    torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark = True
    device, dtype = "cuda" if torch.cuda.is_available() else "cpu", torch.float16 if half else torch.float32
    network: Any = open_subject(given).whole.to(device, dtype)

    def finished(x: Tensor) -> Tensor:
        if x.is_cuda:
            torch.cuda.synchronize()
        return x

    def before() -> Tensor:
        return finished(torch.from_numpy(frame).to(device).permute(2, 0, 1)[None].contiguous().to(dtype) / 255)

    def after(result: Tensor) -> Tensor:
        return (255 * result[0].clamp(0, 1)).round().byte().permute(1, 2, 0).contiguous().cpu()

    if mode == "cuda graph":
        with torch.no_grad():
            network = _captured(half_form(network, before()), before())
    network = torch.compile(network) if mode == "compile" else network
    run = torch.inference_mode()(timed_steps(before, lambda image: finished(network(image)), after))
    if mode == "compile":
        run()  # Compiling is part of opening, not of the warm-up's budget.
    return run
