"""RGB pictures through a bundle of any pixel format and, when asked, of another size."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from runtime.camera import Camera
from runtime.errors import FrameError
from runtime.frames import Frame, Size, resize
from runtime.restorer import Restorer

Fit = Literal["pad", "resize"]


def restore_picture(camera: Restorer | Camera, picture: Frame, fit: Fit | None = None) -> Frame:
    """RGB in and out, at the picture's own size times the bundle's scale.

    Padding changes the histogram, so no fit equals a native build.
    """
    if picture.dtype != np.uint8 or picture.ndim != 3 or picture.shape[2] != 3:
        raise FrameError(f"a picture must be uint8 (height, width, 3), not {picture.dtype} {picture.shape}")
    own = Size.of(picture)
    size = own if own in camera.sizes else _fitting_size(own, camera.sizes, fit)
    if size != own and fit == "pad":
        picture = np.pad(picture, ((0, size.height - own.height), (0, size.width - own.width), (0, 0)), "reflect")
    elif size != own:
        picture = resize(picture, *size)
    restored = camera.formats.output_to_rgb(camera(camera.formats.rgb_to_input(picture)))
    width, height = own.times(camera.scale)
    return resize(restored, width, height) if size != own and fit == "resize" else restored[:height, :width]


def _fitting_size(own: Size, sizes: list[Size], fit: Fit | None) -> Size:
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
