"""What every network has: settings that its tensors reveal, and padding to the sizes it can take."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

Shapes = Mapping[str, Sequence[int]]


class Network(nn.Module):
    """RGB in [0, 1], NCHW, any size, in and out. The output is not clamped."""

    name: ClassVar[str]
    #: Pairs of (authors' text, our text), replaced in this order in a checkpoint's keys. Messages undo them.
    renames: ClassVar[Sequence[tuple[str, str]]] = ()
    #: Keys that the authors save and never use.
    unused: ClassVar[re.Pattern[str] | None] = None

    config: Any
    #: The licence terms of its weights, if they are known.
    terms: str | None = None
    side_multiple = 1
    smallest_side = 1

    @classmethod
    def recognises(cls, keys: Collection[str]) -> bool:
        """Whether these keys, renamed, are this network's. One missing key must not change the answer."""
        raise NotImplementedError

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> Network:
        """The network whose tensors have these shapes."""
        raise NotImplementedError

    def restore(self, image: Tensor) -> Tensor:
        """The network proper, on an image already padded."""
        raise NotImplementedError

    def forward(self, image: Tensor) -> Tensor:
        height, width = image.shape[-2:]
        return self.restore(pad_to(image, self.side_multiple, self.smallest_side))[..., :height, :width]


def pad_to(image: Tensor, multiple: int, smallest: int = 1) -> Tensor:
    """Pads the bottom and the right: by reflection, or by repetition where there is too little to reflect."""
    height, width = image.shape[-2:]
    bottom, right = (-(-max(side, smallest) // multiple) * multiple - side for side in (height, width))
    if not bottom and not right:
        return image
    return F.pad(image, (0, right, 0, bottom), mode="reflect" if bottom < height and right < width else "replicate")


def count_children(keys: Collection[str], prefix: str) -> int:
    """How many numbered modules stand under `prefix`."""
    pattern = re.compile(re.escape(prefix) + r"\.(\d{1,3})\.")
    matches = [pattern.match(key) for key in keys]
    return max((int(match[1]) + 1 for match in matches if match), default=0)


def mentions(keys: Collection[str], text: str) -> bool:
    return any(text in key for key in keys)


def restore_values(network: nn.Module, frame: NDArray[np.uint8]) -> NDArray[np.floating]:
    """One 8-bit RGB frame through a network, on its device and in its precision: in [0, 1], and not yet rounded."""
    weight = next(filter(torch.is_floating_point, chain(network.parameters(), network.buffers())), torch.empty(0))
    with torch.inference_mode():
        image = torch.from_numpy(frame.transpose(2, 0, 1)[None].copy()).to(weight) / 255
        restored = network(image)[0].permute(1, 2, 0)
        if not restored.isfinite().all():
            raise FloatingPointError("the network's output is not finite")
        return restored.clamp(0, 1).to(torch.promote_types(weight.dtype, torch.float32)).contiguous().cpu().numpy()


def restore_frame(network: nn.Module, frame: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.rint(restore_values(network, frame) * 255).astype(np.uint8)
