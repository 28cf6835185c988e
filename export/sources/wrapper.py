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
    """A module's name within the network, without the wrappers around that."""
    return re.sub(r"^(wrapped(\.|$))+", "", path)


def copy_of(network: _Module, shared: Iterable[Tensor] = ()) -> _Module:
    """A deep copy that shares only the `shared` tensors with the original."""
    ready_copies = {}
    # Detach the tensors in plain attributes. PyTorch refuses to copy a computed one, such as weight_norm leaves.
    for module in network.modules():
        for attribute in vars(module).values():
            if torch.is_tensor(attribute):
                ready_copies[id(attribute)] = attribute.detach()
    for tensor in shared:
        ready_copies[id(tensor)] = tensor
    return copy.deepcopy(network, ready_copies)
