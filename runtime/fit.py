"""RGB pictures through a bundle of any pixel format and, when asked, of another size.

What a picture loses on its way into the network, in size, colour or depth, is put back into the result.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from runtime.camera import Camera, FrameShapes
from runtime.errors import FrameError
from runtime.frames import Frame, Picture, Size, resize, to_8_bits
from runtime.guided_upsampling import carry_up, fit_change
from runtime.restorer import Restorer

Fit = Literal["pad", "resize"]
#: One channel, from 0 to 1.
_Plane = NDArray[np.floating]


def restore_picture(camera: Restorer | Camera, picture: Picture, fit: Fit | None = None) -> Picture:
    """RGB in and out, at the picture's own depth, and at its own size times the bundle's scale.

    Padding changes the histogram, so no fit equals a native build.
    """
    return restore_through(camera, camera.shapes, picture, fit)


def restore_through(
    restore: Callable[[Frame], NDArray[Any]], shapes: FrameShapes, picture: Picture, fit: Fit | None
) -> Picture:
    """`restore` takes and gives the bundle's own formats."""
    if picture.dtype not in (np.uint8, np.uint16) or picture.ndim != 3 or picture.shape[2] != 3:
        raise FrameError(f"a picture must be uint8 or uint16 (height, width, 3), not {picture.dtype} {picture.shape}")
    own, formats = Size.of(picture), shapes.formats
    size = fitting_size(own, shapes.sizes, fit)
    is_resized = size != own and fit == "resize"
    frame = formats.rgb_to_input(fitted(to_8_bits(picture), size, fit))
    restored = formats.output_to_rgb(restore(frame))
    seen = formats.input_to_rgb(frame)
    if not is_resized:
        seen = seen[: own.height, : own.width]
        restored = restored[: own.height * shapes.scale, : own.width * shapes.scale]
    has_lost_detail = is_resized or formats.is_yuv or formats.is_bayer
    if not has_lost_detail and picture.dtype == np.uint8:
        return restored
    return _with_what_was_lost(picture, seen, restored, has_lost_detail)


def fitted(frame: Frame, size: Size, fit: Fit | None) -> Frame:
    own = Size.of(frame)
    if own == size:
        return frame
    if fit == "resize":
        return resize(frame, *size)
    return np.pad(frame, ((0, size.height - own.height), (0, size.width - own.width), (0, 0)), "reflect")


def _with_what_was_lost(picture: Picture, seen: Frame, restored: Frame, has_lost_detail: bool) -> Picture:
    """`seen` is the picture as the network got it."""
    size = Size.of(picture).times(len(restored) // len(seen))
    at_full_size, white = partial(_resized, size=size), np.iinfo(picture.dtype).max
    result = np.empty((size.height, size.width, 3), picture.dtype)
    for channel in range(3):
        whole = at_full_size(_plane(picture, channel))
        before, after = _resized(_plane(seen, channel), Size.of(restored)), _plane(restored, channel)
        if picture.size > seen.size:
            values = carry_up(whole, before, after, _local_mean, at_full_size)
        else:
            # The network's result has all the pixels needed. Lost detail joins it at the contrast that it has there.
            gain = at_full_size(1 + fit_change(before, after, _local_mean)[0]) if has_lost_detail else 1
            values = at_full_size(after) + gain * (whole - at_full_size(before))
        result[..., channel] = np.rint(np.clip(values, 0, 1) * white)
    return result


def _plane(picture: Picture, channel: int) -> _Plane:
    return picture[..., channel].astype(np.float32) / np.iinfo(picture.dtype).max


def _resized(plane: _Plane, size: Size) -> _Plane:
    from PIL import Image

    if Size.of(plane) == size:
        return plane
    return np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR))


def _local_mean(plane: _Plane, radius: int) -> _Plane:
    side, (height, width) = 2 * radius + 1, plane.shape
    padded = np.pad(plane, radius, "edge")
    rows = sum((padded[top : top + height] for top in range(1, side)), start=padded[:height])
    return sum((rows[:, left : left + width] for left in range(1, side)), start=rows[:, :width]) / side**2


def fitting_size(own: Size, sizes: list[Size], fit: Fit | None) -> Size:
    if own in sizes:
        return own
    if fit == "resize":
        return min(sizes, key=lambda size: sum(abs(math.log(a / b)) for a, b in zip(size, own, strict=True)))
    roomy = [size for size in sizes if size.width >= own.width and size.height >= own.height]
    if fit == "pad" and roomy:
        return min(roomy, key=math.prod)
    ways = "--fit pad or --fit resize" if roomy else "--fit resize (it is too large to pad)"
    raise FrameError(
        f"the frame is {own}, but the bundle has {', '.join(map(str, sizes))}; "
        f"build it with --size {own}, or use {ways}"
    )
