"""Reading the tensors out of a checkpoint file, however they are wrapped, without running its code."""

from __future__ import annotations

import argparse
import pickle
import re
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

#: In order of preference: the averaged weights are the ones that BasicSR's authors evaluate.
WRAPPERS = ("params_ema", "params", "state_dict", "model", "model_state_dict")
LARGEST_FILE = 8 << 30
#: Added by DataParallel and torch.compile.
_PREFIXES = re.compile(r"^(module\.|_orig_mod\.)+")


class CheckpointError(OSError):
    """A checkpoint that cannot be used. An OSError, like Pillow's for a bad image: commands report it as one."""


def read_tensors(path: Path) -> tuple[dict[str, Tensor], str | None]:
    """The network's tensors, and the key that they stood under, if any."""
    content, wrapper = _read(path), None
    if isinstance(content, Mapping):
        wrapper = next((key for key in WRAPPERS if isinstance(content.get(key), Mapping)), None)
    state = content[wrapper] if wrapper and isinstance(content, Mapping) else content
    if not isinstance(state, Mapping):
        raise CheckpointError(f"holds a {type(state).__name__}, not a state dict")
    tensors = {_PREFIXES.sub("", str(key)): value for key, value in state.items() if isinstance(value, Tensor)}
    if not tensors:
        if {"param_groups", "optimizer", "optimizers"} & set(state):
            raise CheckpointError("holds an optimiser's state and no weights; give the network's own file")
        raise CheckpointError(f"has no weights at its top level or under {', '.join(WRAPPERS)}")
    return tensors, wrapper


def _read(path: Path) -> object:
    import safetensors.torch

    if not path.is_file():
        raise CheckpointError("is not a file")
    if path.stat().st_size > LARGEST_FILE:
        raise CheckpointError(f"is larger than the limit of {LARGEST_FILE >> 30} GiB")
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        # Training scripts often save their arguments beside the weights, and a Namespace is only data.
        with torch.serialization.safe_globals([argparse.Namespace]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged pickle can raise nearly anything.
        if isinstance(error, pickle.UnpicklingError) and (wanted := re.search(r"GLOBAL (\S+)", str(error))):
            raise CheckpointError(
                f"would run code when loaded ({wanted[1]}), so it is refused; "
                "save the weights alone with torch.save(model.state_dict(), path)"
            ) from error
        raise CheckpointError("is truncated, damaged or not a checkpoint; copy or download it again") from error
