"""A module around a network, which leaves the names of the network's blocks as they are."""

from __future__ import annotations

import re

from torch import nn


class Wrapper(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.wrapped = network


def own_name(path: str) -> str:
    """A module's name within the network."""
    return re.sub(r"^(wrapped(\.|$))+", "", path)
