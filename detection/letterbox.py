"""Fitting a frame to a detector's input, and its boxes back to the frame."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torch.nn import functional

from detection.boxes import Floats
from runtime.frames import Size

#: The grey that YOLO is trained with.
_BORDER = 114 / 255


@dataclass(frozen=True)
class Letterbox:
    frame: Size
    #: The frame's size within the input, at whose centre it lies.
    inner: Size
    input: Size

    @classmethod
    def fit(cls, frame: Size, size: Size, stride: int | None = None) -> Letterbox:
        """Keeps the frame's shape, as YOLO does. With a stride, the border only reaches the next multiple of it."""
        scale = min(size.width / frame.width, size.height / frame.height)
        inner = Size(*(max(1, round(side * scale)) for side in frame))
        return cls(frame, inner, Size(*(math.ceil(side / stride) * stride for side in inner)) if stride else size)

    @classmethod
    def stretch(cls, frame: Size, size: Size) -> Letterbox:
        """Fills the input, as RT-DETR and D-FINE do."""
        return cls(frame, size, size)

    def apply(self, images: Tensor) -> Tensor:
        """For (N, 3, H, W) in [0, 1]. Gradients pass through it. Like OpenCV's linear resize, it does not antialias."""
        resized = functional.interpolate(images, (self.inner.height, self.inner.width), mode="bilinear")
        left, top = self._corner
        right, bottom = self.input.width - self.inner.width - left, self.input.height - self.inner.height - top
        return functional.pad(resized, (left, right, top, bottom), value=_BORDER)

    def to_input(self, edges: Floats) -> Floats:
        return edges * self._scales + np.tile(self._corner, 2)

    def to_frame(self, edges: Floats) -> Floats:
        return np.clip((edges - np.tile(self._corner, 2)) / self._scales, 0, np.tile(self.frame, 2))

    @property
    def _corner(self) -> tuple[int, int]:
        return (self.input.width - self.inner.width) // 2, (self.input.height - self.inner.height) // 2

    @property
    def _scales(self) -> Floats:
        return np.tile(np.divide(self.inner, self.frame), 2)
