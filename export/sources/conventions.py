"""What a user's own model expects of a picture."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from runtime.errors import ModelError

#: A graph records them under this key, as JSON.
CONVENTIONS = "fairweather.conventions"
LARGEST_MULTIPLE = 512


@dataclass(frozen=True)
class Conventions:
    #: The values of black and of white, going in and coming out.
    value_range: tuple[float, float] = (0, 1)
    channel_order: Literal["rgb", "bgr"] = "rgb"
    #: Frames are padded to it by reflection, and the result is cropped.
    size_multiple: int = 1
    #: For an ONNX file, which cannot say whether it relies on the order of ties.
    stable_sorts: bool = False

    def __post_init__(self) -> None:
        black, white = self.value_range
        if not -math.inf < black < white < math.inf:
            raise ModelError(f"the value range must run from black up to white, not from {black} to {white}")
        if not 1 <= self.size_multiple <= LARGEST_MULTIPLE:
            raise ModelError(f"the size multiple must be from 1 to {LARGEST_MULTIPLE}, not {self.size_multiple}")

    def __str__(self) -> str:
        sides = f", sides padded to a multiple of {self.size_multiple}" if self.size_multiple > 1 else ""
        return f"{self.channel_order.upper()} from {self.value_range[0]:g} to {self.value_range[1]:g}{sides}"
