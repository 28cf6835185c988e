"""One step of Adam, or of Muon with Adam, under mixed precision."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from training.recipes import Recipe


def _as_matrix(kernel: Tensor) -> Tensor:
    """A view of a channels-last kernel, since PyTorch's Muon takes only matrices."""
    return kernel.detach().permute(0, 2, 3, 1).view(len(kernel), -1)


class _NoBf16OnACpu(TorchFunctionMode):
    """Keeps Muon in FP32 on a CPU. Most CPUs emulate its BF16 so slowly that it takes longer than the network."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0].clone() if func is Tensor.bfloat16 and args[0].is_cpu else func(*args, **kwargs or {})


class Optimiser:
    def __init__(self, network: nn.Module, recipe: Recipe, scaler: torch.amp.GradScaler) -> None:
        self.recipe, self.scaler, self.network = recipe, scaler, network
        # Muon suits hidden layers; those that touch the picture, and depthwise ones, are narrow and stay with Adam.
        kernels = []
        if recipe.optimiser == "muon":
            kernels = [weight for weight in network.parameters() if weight.ndim == 4 and min(weight.shape[:2]) > 16]
        self.matrices = {kernel: _as_matrix(kernel) for kernel in kernels}
        others = [weight for weight in network.parameters() if weight not in self.matrices]
        self.parts: list[torch.optim.Optimizer] = [torch.optim.Adam(others)]
        if kernels:
            matrices = list(self.matrices.values())
            self.parts.append(torch.optim.Muon(matrices, weight_decay=0.02, adjust_lr_fn="match_rms_adamw"))

    def step(self, loss: Tensor, rate: float) -> None:
        self.network.zero_grad()
        self.scaler.scale(loss).backward()
        for kernel, matrix in self.matrices.items():
            assert kernel.grad is not None
            matrix.grad = _as_matrix(kernel.grad)
        for part in self.parts:
            part.param_groups[0]["lr"] = rate
            with _NoBf16OnACpu():
                self.scaler.step(part)
        self.scaler.update()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{part_index}.{parameter}.{name}": value
            for part_index, part in enumerate(self.parts)
            for parameter, moments in part.state_dict()["state"].items()
            for name, value in moments.items()
        }

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        moments: list[dict[int, dict[str, Tensor]]] = [{} for _ in self.parts]
        for key, value in state.items():
            part_index, parameter, name = key.split(".")
            moments[int(part_index)].setdefault(int(parameter), {})[name] = value
        for part, saved in zip(self.parts, moments, strict=True):
            part.load_state_dict({**part.state_dict(), "state": saved})
