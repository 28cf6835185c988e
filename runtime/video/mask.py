"""A camera's mask: the pixels that are hidden from the network, and come back untouched."""

from __future__ import annotations

import hashlib
import logging
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from runtime.bundle.field_steps import Layout
from runtime.errors import FrameError
from runtime.frames import Size, enlarge

logger = logging.getLogger("fairweather.runtime")

#: (height, width), and true where a pixel is hidden.
Hidden = NDArray[np.bool_]


class Mask:
    def __init__(self, path: str | Path) -> None:
        """A picture of the frames' size. Black is hidden; white and transparent are restored."""
        self.path = path
        try:
            with Image.open(path) as image:
                upright = ImageOps.exif_transpose(image).convert("RGBA")
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise FrameError(f"the mask {path} cannot be read as an image: {error}") from error
        on_white = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright)
        levels = np.asarray(on_white.convert("RGB")).max(axis=2)
        self.hidden: Hidden = levels <= levels.max() // 2  # So labels of 0 and 1 serve as well as 0 and 255.
        if self.hidden.all() or not self.hidden.any():
            what = "every pixel" if self.hidden.all() else "nothing"
            raise FrameError(f"the mask {path} hides {what}; paint what to hide black, and leave the rest white")
        share = self.hidden.mean()
        level = logging.WARNING if share > 0.5 else logging.INFO
        logger.log(level, f"The mask {path} hides its black part, {share:.0%} of the frame")

    @property
    def sha256(self) -> str:
        return hashlib.sha256(repr(self.hidden.shape).encode() + np.packbits(self.hidden).tobytes()).hexdigest()

    def require_size(self, size: Size) -> None:
        if Size.of(self.hidden) != size:
            raise FrameError(f"the frame is {size}, but its mask {self.path} is {Size.of(self.hidden)}")


def mask_tensors(hidden: Hidden, layout: Layout) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """For the hide and reveal steps: which of a frame's bytes stands in for each, and the mask in a result's layout.

    Hidden pixels are filled with the picture beside them. Black would be taken for a part of the scene.
    """
    formats, (width, height) = layout.formats, layout.size
    # Pixels that share their colour move together.
    cell_height = 2 if formats.is_bayer or formats.input == "nv12" else 1
    cell_width = 2 if formats.is_bayer or formats.is_yuv else 1
    in_cells = hidden.reshape(height // cell_height, cell_height, width // cell_width, cell_width)
    cells = np.max(in_cells, axis=(1, 3))
    if cells.all():
        raise FrameError(f"the mask leaves no pixel of a {layout.size} frame to restore")
    cell_columns = _mirrored_sources(cells.min(axis=0)[:, None])[:, 0]
    cell_rows = _mirrored_sources(cells[:, cell_columns])

    rows = cell_rows.repeat(cell_height, 0).repeat(cell_width, 1) * cell_height
    rows += (np.arange(height) % cell_height)[:, None]
    columns = cell_columns.repeat(cell_width) * cell_width + np.arange(width) % cell_width
    shape = formats.input_shape(layout.size)
    offsets = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    sources = offsets[rows, columns]
    if formats.input == "nv12":
        sources = np.vstack([sources, offsets[height + rows[::2] // 2, columns]])

    enlarged = enlarge(hidden, layout.scale).astype(np.uint8)
    return sources, np.stack([enlarged] * 3, axis=0 if formats.output == "tensor" else 2)


def _mirrored_sources(hidden: Hidden) -> NDArray[np.intp]:
    """For each pixel, a row of its column that is not hidden: its mirror image in the mask's edge, or else the edge."""
    height = len(hidden)
    own = np.arange(height)[:, None]
    above = np.maximum.accumulate(np.where(hidden, -2 * height, own))
    below = np.minimum.accumulate(np.where(hidden, 3 * height, own)[::-1])[::-1]
    edge = np.where(own - above <= below - own, above, below)
    mirrored = np.clip(2 * edge - own, 0, height - 1)
    return np.where(np.take_along_axis(hidden, mirrored, axis=0), edge, mirrored)
