"""AOD-Net (Li et al., ICCV 2017): five small convolutions estimate K in J = K I - K + 1."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from networks.base import Network, Shapes, mentions
from networks.layers.common import conv


@dataclass(frozen=True)
class AodNetConfig:
    width: int = 3


class AodNet(Network):
    name = "aodnet"
    renames = tuple((f"e_conv{i + 1}.", f"estimators.{i}.") for i in range(5))

    def __init__(self, config: AodNetConfig | None = None) -> None:
        super().__init__()
        self.config = config = config or AodNetConfig()
        width = config.width
        # Each is its inputs, its outputs and its kernel's side.
        layers = ((3, width, 1), (width, width, 3), (2 * width, width, 5), (2 * width, width, 7), (4 * width, 3, 3))
        self.estimators = nn.ModuleList(conv(*layer, bias=True) for layer in layers)

    @classmethod
    def recognises(cls, keys: Collection[str]) -> bool:
        return mentions(keys, "estimators.")

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> AodNet:
        return cls(AodNetConfig(shapes["estimators.0.weight"][0]))

    def restore(self, image: Tensor) -> Tensor:
        def estimate(index: int, *maps: Tensor) -> Tensor:
            return F.relu(self.estimators[index](torch.cat(maps, dim=1)))

        first = estimate(0, image)
        second = estimate(1, first)
        third = estimate(2, first, second)
        fourth = estimate(3, second, third)
        k = estimate(4, first, second, third, fourth)
        return F.relu(k * image - k + 1)
