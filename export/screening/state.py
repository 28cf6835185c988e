"""A bundle restores each frame by itself, so a model's result must depend on that frame alone."""

from __future__ import annotations

import hashlib
from collections import deque
from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

import weather
from export.parity.reference import explained
from export.screening.trial_runs import SMALL, runs_at
from export.sources.wrapper import copy_of, own_name
from networks import restore_values
from runtime.errors import ModelError
from runtime.frames import Frame, Size

#: The largest change between two runs that rounding explains, in 8-bit levels.
_ROUNDING = 0.01
#: The largest change that is allowed where no attribute of the model is found to cause it.
_ONE_LEVEL = 1


def check_repeatable(network: nn.Module, size: Size, may_keep_state: bool) -> None:
    """Refuses a model that keeps a state between frames, or is random. `size` is one at which it runs."""
    size = SMALL if runs_at(copy_of(network), SMALL) else size
    frame, other, _ = (scene.frame for scene in weather.ordinary_scenes(*size))
    # A model may drop its state at a cut, or use it only after some frames, so the clip has both.
    moved = np.roll(frame, 1, axis=1).clip(4, None) - 4
    clip = [moved, frame, other, frame, moved, moved, moved, frame] if may_keep_state else []
    first = last = _restored(network, frame, seed=0)
    drift = 0.0
    for shown in clip:
        last = _restored(network, shown, seed=0)
        if shown is frame:
            drift = max(drift, np.abs(last - first).max())
    kept = _attributes_that_change(network, other) if drift > _ROUNDING else []
    if kept:
        raise ModelError(
            f"the model keeps a state between frames, in {', '.join(kept[:3])}: one frame's result moves by "
            f"{drift:.2g} levels with the frames before it. A bundle restores each frame by itself, and would freeze "
            "that state. Reset it at the start of forward, or build a model for single pictures"
        )
    reseeded = np.abs(_restored(network, frame, seed=1) - last).max()
    if max(drift, reseeded) > _ONE_LEVEL:
        raise ModelError(
            "the model is random, or keeps a state outside its modules: two runs on one frame differ, so no engine "
            "could be shown to match it. Switch its noise or dropout off"
        )


def _restored(network: nn.Module, frame: Frame, seed: int) -> NDArray[np.floating]:
    """The result under this random seed, from 0 to 255 and not rounded."""
    with explained(frame), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return 255 * restore_values(network, frame)


def _attributes_that_change(network: nn.Module, frame: Frame) -> list[str]:
    before = _attributes(network)
    _restored(network, frame, seed=0)
    return [name for name, content in _attributes(network).items() if before.get(name) != content]


def _attributes(network: nn.Module) -> dict[str, object]:
    found = {}
    for path, module in network.named_modules():
        tensors = (*module.named_buffers(recurse=False), *module.named_parameters(recurse=False))
        plain = [(name, value) for name, value in vars(module).items() if name not in ("_buffers", "_parameters")]
        for name, value in (*tensors, *plain):
            found[own_name(f"{path}.{name}")] = _content(value)
    return found


def _content(value: object) -> object:
    """A snapshot of the numbers in `value`, to compare with a later one."""
    if isinstance(value, Tensor):
        value = value.detach().to("cpu", torch.float64).numpy()
    if isinstance(value, np.ndarray):
        return hashlib.sha256(value.tobytes()).digest()
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple | deque):
        return [_content(item) for item in value]
    return value if isinstance(value, int | float) else None
