"""Copying a network, and wrapping one so that the names of its blocks stay as they are."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterable
from typing import TypeVar

import torch
from torch import Tensor, nn

_Module = TypeVar("_Module", bound=nn.Module)


class Wrapper(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.wrapped = network


def own_name(path: str) -> str:
    """A module's name within the network."""
    return re.sub(r"^(wrapped(\.|$))+", "", path)


def copy_of(network: _Module, shared: Iterable[Tensor] = ()) -> _Module:
    """A deep copy, but for the `shared` tensors."""
    # Detach what weight_norm computed: it leaves a plain attribute, which PyTorch refuses to copy.
    computed = {id(x): x.detach() for module in network.modules() for x in vars(module).values() if torch.is_tensor(x)}
    return copy.deepcopy(network, computed | {id(tensor): tensor for tensor in shared})
