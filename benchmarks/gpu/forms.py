"""Our fast forms under a CUDA graph, against FP16 eager. These times are PyTorch's, and not an engine's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import networks
from benchmarks.gpu.checks import require_torch_cuda
from benchmarks.timing.clock import median_ms
from benchmarks.timing.cuda_graph import captured, half_form
from runtime.bundle.parity import psnr
from runtime.frames import Size, parse_size

_WARM_UPS, _RUNS = 3, 20


def _milliseconds(network: Callable[[Tensor], Tensor], image: Tensor) -> float:
    def run() -> None:
        network(image)
        torch.cuda.synchronize()

    median_ms(_WARM_UPS, run)
    return round(median_ms(_RUNS, run), 2)


def _hazy_picture(size: Size) -> Tensor:
    blobs = torch.rand(1, 3, 9, 16, generator=torch.Generator().manual_seed(0))
    return (0.45 + 0.4 * torch.nn.functional.interpolate(blobs, size[::-1], mode="bicubic")).clamp(0, 1)


@torch.no_grad()
def against_eager(name: str, size: str) -> dict[str, Any]:
    """With random weights, which say nothing of accuracy."""
    require_torch_cuda()
    torch.backends.cudnn.benchmark = True
    network, image = networks.PRESETS[name]().eval().cuda().half(), _hazy_picture(parse_size(size)).cuda().half()
    eager = _milliseconds(network, image)
    ours = _milliseconds(captured(half_form(network, image), image.clone()), image)
    return {"fp16_eager_ms": eager, "our_form_in_a_cuda_graph_ms": ours, "times_eager": round(eager / ours, 2)}


@torch.no_grad()
def starter_in_fp16() -> dict[str, Any]:
    """The captured form must come far closer to the FP32 result than the input is."""
    require_torch_cuda()
    network, image = networks.load("starter").cuda(), _hazy_picture(Size(1280, 720)).cuda()
    expected = 255 * network(image).cpu().numpy()
    replay = captured(half_form(network.half(), image.half()), torch.zeros_like(image).half())
    ours = psnr(255 * replay(image.half()).float().cpu().numpy(), expected)
    untouched = psnr(255 * image.cpu().numpy(), expected)
    if not ours > untouched + 10:
        raise AssertionError(f"it is {ours:.1f} dB from the FP32 result, and the input is {untouched:.1f}")
    return {"psnr_against_fp32": round(ours, 2), "the_inputs": round(untouched, 2)}
