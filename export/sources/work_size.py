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


def _resized(x: Tensor, size: Size) -> Tensor:
    return x if x.shape[2:] == size[::-1] else F.interpolate(x, size[::-1], mode="bilinear")


def _shrunk(image: Tensor, size: Size) -> Tensor:
    """Averages over each small pixel's footprint, and then resizes: TensorRT's Resize cannot antialias."""
    down, across = image.shape[2] / size.height, image.shape[3] / size.width
    window = (round(down), round(across))
    if window == (down, across):
        return F.avg_pool2d(image, window)
    odd = [side | 1 for side in window]
    padded = F.pad(image, [side // 2 for side in odd[::-1] for _ in range(2)], mode="replicate")
    return _resized(F.avg_pool2d(padded, odd, 1), size)


class GuidedUpsampling(nn.Module):
    def forward(self, image: Tensor, small: Tensor, restored: Tensor) -> Tensor:
        size = Size(image.shape[3], image.shape[2])
        return carry_up(image, small, restored, local_mean, lambda x: _resized(x, size))


class AtWorkSize(Wrapper):
    def __init__(self, network: nn.Module, work: Size, frames: Sequence[Size]) -> None:
        super().__init__(network)
        for frame in frames:
            if work == frame or work.width > frame.width or work.height > frame.height:
                raise ModelError(f"--work-size {work} must be smaller than the frame, which is {frame}")
        self.work, self.frames, self.guided_upsampling = work, tuple(frames), GuidedUpsampling()

    def forward(self, image: Tensor) -> Tensor:
        size = Size(image.shape[3], image.shape[2])
        # A crop of a frame shrinks as that frame does.
        whole = size if size in self.frames else self.frames[0]
        small = _shrunk(image, Size(*(max(1, a * b // c) for a, b, c in zip(size, self.work, whole, strict=True))))
        if (restored := self.wrapped(small)).shape != small.shape:
            raise ModelError("--work-size is for models whose result has the size of their input")
        return self.guided_upsampling(image, small, restored)
