"""Restoring at a lower resolution, and carrying the change up to the frame."""

from __future__ import annotations

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from export.sources.wrapper import Wrapper
from networks.layers.guided_filter import local_mean
from runtime.errors import ModelError
from runtime.frames import Size
from runtime.guided_upsampling import carry_up


def _size_of(image: Tensor) -> Size:
    return Size(image.shape[3], image.shape[2])


def _resized(image: Tensor, size: Size) -> Tensor:
    if _size_of(image) == size:
        return image
    return F.interpolate(image, (size.height, size.width), mode="bilinear")


def _shrunk(image: Tensor, size: Size) -> Tensor:
    """Averages over each small pixel's footprint, and then resizes: TensorRT's Resize cannot antialias."""
    down, across = image.shape[2] / size.height, image.shape[3] / size.width
    window = (round(down), round(across))
    if window == (down, across):
        return F.avg_pool2d(image, window)
    # An odd window is centred on its pixel.
    rows, columns = (side // 2 for side in window)
    padded = F.pad(image, [columns, columns, rows, rows], mode="replicate")
    return _resized(F.avg_pool2d(padded, [2 * rows + 1, 2 * columns + 1], 1), size)


class GuidedUpsampling(nn.Module):
    def forward(self, image: Tensor, small: Tensor, restored: Tensor) -> Tensor:
        size = _size_of(image)
        return carry_up(image, small, restored, local_mean, lambda small_map: _resized(small_map, size))


class AtWorkSize(Wrapper):
    def __init__(self, network: nn.Module, work: Size, frames: Sequence[Size]) -> None:
        super().__init__(network)
        for frame in frames:
            if work == frame or work.width > frame.width or work.height > frame.height:
                raise ModelError(f"--work-size {work} must be smaller than the frame, which is {frame}")
        self.work, self.frames, self.guided_upsampling = work, tuple(frames), GuidedUpsampling()

    def forward(self, image: Tensor) -> Tensor:
        size = _size_of(image)
        # A crop of a frame shrinks by the same factor as the whole frame.
        whole = size if size in self.frames else self.frames[0]
        width = max(1, size.width * self.work.width // whole.width)
        height = max(1, size.height * self.work.height // whole.height)
        small = _shrunk(image, Size(width, height))
        restored = self.wrapped(small)
        if restored.shape != small.shape:
            raise ModelError("--work-size is for models whose result has the size of their input")
        return self.guided_upsampling(image, small, restored)
