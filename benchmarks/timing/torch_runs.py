"""One timed run in PyTorch: eager, compiled, or our deployable form under a CUDA graph."""

from __future__ import annotations

from typing import Any, Literal

import torch
from torch import Tensor

from benchmarks.subjects.subject import open_subject
from benchmarks.timing.cuda_graph import captured, half_form
from benchmarks.timing.harness import Run
from benchmarks.timing.runs import timed_steps
from runtime.frames import Frame

Mode = Literal["eager", "compile", "form"]


def open_torch(frame: Frame, threads: int, given: str, mode: Mode, half: bool) -> Run:
    torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark = True
    device = "cuda" if torch.cuda.is_available() else "cpu"
    dtype = torch.float16 if half else torch.float32
    network: Any = open_subject(given).whole.to(device, dtype)

    def finished(tensor: Tensor) -> Tensor:
        if tensor.is_cuda:
            torch.cuda.synchronize()
        return tensor

    def before() -> Tensor:
        return finished(torch.from_numpy(frame).to(device).permute(2, 0, 1)[None].contiguous().to(dtype) / 255)

    def after(result: Tensor) -> Tensor:
        return (255 * result[0].clamp(0, 1)).round().byte().permute(1, 2, 0).contiguous().cpu()

    if mode == "form":
        with torch.no_grad():
            network = captured(half_form(network, before()), before())
    network = torch.compile(network) if mode == "compile" else network
    run = torch.inference_mode()(timed_steps(before, lambda image: finished(network(image)), after))
    if mode == "compile":
        run()  # Compiling is part of opening, not of the warm-up's budget.
    return run
