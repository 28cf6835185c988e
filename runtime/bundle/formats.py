"""Pixel formats: their shapes, and conversion on the host. Frames that are restored are converted in the graph."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from runtime.errors import FrameError
from runtime.frames import Frame, Size, to_frame

InputFormat = Literal["rgb", "bgr", "nv12", "yuyv", "uyvy", "bayer_rggb", "bayer_bggr", "bayer_grbg", "bayer_gbrg"]
OutputFormat = Literal["rgb", "bgr", "tensor"]
YuvMatrix = Literal["bt601", "bt709"]
YuvRange = Literal["limited", "full"]

#: The weights of red and blue in luma.
_LUMA = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722)}
#: A frame is converted in strips of about this many pixels, which stay in the processor's cache.
_STRIP = 200_000
_FRACTION_BITS = 21
Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Formats:
    input: InputFormat = "rgb"
    output: OutputFormat = "rgb"
    yuv_matrix: YuvMatrix = "bt601"
    yuv_range: YuvRange = "limited"

    @property
    def is_yuv(self) -> bool:
        return self.input in ("nv12", "yuyv", "uyvy")

    @property
    def is_bayer(self) -> bool:
        return self.input.startswith("bayer")

    @property
    def mosaic(self) -> NDArray[np.intp]:
        """The channel of each pixel in a Bayer frame's top left 2x2."""
        return np.array(["rgb".index(colour) for colour in self.input[-4:]]).reshape(2, 2)

    @property
    def output_dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32 if self.output == "tensor" else np.uint8)

    @property
    def luma_byte(self) -> int:
        """Which of a packed pixel's two bytes is Y."""
        return int(self.input == "uyvy")

    def input_shape(self, size: Size) -> tuple[int, ...]:
        """As OpenCV lays these formats out."""
        width, height = size
        if self.is_bayer:
            if width % 2 or height % 2 or min(size) < 4:
                raise FrameError(f"{self.input} needs an even width and height of 4 or more; {size} is not")
            return (height, width)
        if not self.is_yuv:
            return (height, width, 3)
        if width % 2 or (self.input == "nv12" and height % 2):
            sides = "width and height" if self.input == "nv12" else "width"
            raise FrameError(f"{self.input} needs an even {sides}, since pixels share their colour; {size} is not")
        return (height * 3 // 2, width) if self.input == "nv12" else (height, width, 2)

    def size_of_input(self, shape: tuple[int, ...]) -> Size:
        return Size(shape[1], shape[0] * 2 // 3 if self.input == "nv12" else shape[0])

    def output_shape(self, size: Size) -> tuple[int, ...]:
        return (3, size.height, size.width) if self.output == "tensor" else (size.height, size.width, 3)

    def yuv_to_rgb(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """M and z in RGB = M (YUV - z), all on the scale of 0 to 255."""
        red, blue = _LUMA[self.yuv_matrix]
        luma = np.array([red, 1 - red - blue, blue])
        forwards = np.stack([luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)])
        limited = self.yuv_range == "limited"
        spans = np.array([[219], [224], [224]]) / 255 if limited else 1
        return np.linalg.inv(spans * forwards).astype(np.float32), np.array([16 * limited, 128, 128], np.float32)

    def bayer_taps(self, row: int, column: int, channel: int) -> list[tuple[int, int]]:
        """The offsets of the pixels whose mean is this channel here: the pixel's own, or else its neighbours'."""
        around, mosaic = product((-1, 0, 1), repeat=2), self.mosaic
        taps = [(down, right) for down, right in around if mosaic[(row + down) % 2, (column + right) % 2] == channel]
        return [(0, 0)] if (0, 0) in taps else taps

    def input_to_rgb(self, frame: Frame, rows: Rows | None = None) -> Frame:
        """All of it, or these rows, each even one followed by the next."""
        if not (self.is_yuv or self.is_bayer):
            chosen = frame if rows is None else frame[rows]
            return chosen if self.input == "rgb" else chosen[..., ::-1]
        width, height = self.size_of_input(frame.shape)
        rows = np.arange(height) if rows is None else rows
        rgb, step = np.empty((len(rows), width, 3), np.uint8), 2 * (_STRIP // width // 2)
        convert = self._from_yuv if self.is_yuv else self._from_bayer
        for first in range(0, len(rows), step):
            convert(frame, rows[first : first + step], rgb[first : first + step])
        return rgb

    def _from_yuv(self, frame: Frame, rows: Rows, rgb: Frame) -> None:
        """In fixed point. A matrix product is as quick, but starts threads that take the CPU from the cameras."""
        if self.input == "nv12":
            luma, chroma = frame[rows], frame[colour_rows(frame, rows)]
        else:
            luma, chroma = frame[rows, :, self.luma_byte], frame[rows, :, 1 - self.luma_byte]
        weights, pairs = _fixed_point(self), np.ascontiguousarray(chroma).view("<u2")
        u, v, light = (x.astype(np.int32) for x in (pairs & 255, pairs >> 8, luma))
        light *= weights[0][0]
        for channel, (_, of_u, of_v, offset) in enumerate(weights):
            twice = (of_u * u + of_v * v + offset).view(np.uint32).astype(np.uint64)
            twice *= np.uint64(2**32 + 1)  # Once for each pixel of its pair.
            values = light.reshape(len(twice), -1, light.shape[1]) + twice.view(np.int32)[:, None]
            values >>= _FRACTION_BITS
            rgb[..., channel] = values.clip(np.int32(0), np.int32(255), out=values).reshape(light.shape)

    def _from_bayer(self, frame: Frame, rows: Rows, rgb: Frame) -> None:
        """Bilinear. As in OpenCV, the outermost pixels repeat those beside them."""
        rows, width = rows.clip(1, len(frame) - 2), frame.shape[1]
        for parity in (0, 1):
            chosen = rows % 2 == parity
            lines = [frame[rows[chosen] + down] for down in (-1, 0, 1)]
            halves = [[line[:, half::2].astype(np.uint16) for half in (0, 1)] for line in lines]
            part = np.empty((len(lines[0]), width, 3), np.uint8)
            for column, channel in product((1, 2), range(3)):
                offsets = self.bayer_taps(parity, column, channel)
                taps = [(1 + down, *divmod(column + right, 2)) for down, right in offsets]
                total = sum(halves[line][half][:, first : first + width // 2 - 1] for line, first, half in taps)
                part[:, column:-1:2, channel] = (total + len(taps) // 2) // len(taps)
            rgb[chosen] = part
        rgb[:, 0], rgb[:, -1] = rgb[:, 1], rgb[:, -2]

    def rgb_to_input(self, rgb: Frame) -> Frame:
        """What a camera in this format would give for the picture."""
        height, width = rgb.shape[:2]
        self.input_shape(Size(width, height))
        if self.is_bayer:
            return np.take_along_axis(rgb, np.tile(self.mosaic, (height // 2, width // 2))[..., None], 2)[..., 0]
        if not self.is_yuv:
            return rgb if self.input == "rgb" else rgb[..., ::-1]
        matrix, zero = self.yuv_to_rgb()
        yuv = (rgb @ np.linalg.inv(matrix).T + zero) / 255
        rows = 2 if self.input == "nv12" else 1
        chroma = yuv[..., 1:].reshape(-1, rows, width // 2, 2, 2).mean(axis=(1, 3)).reshape(-1, width)
        if self.input == "nv12":
            return to_frame(np.vstack([yuv[..., 0], chroma]))
        return to_frame(np.dstack([chroma, yuv[..., 0]] if self.luma_byte else [yuv[..., 0], chroma]))

    def output_to_rgb(self, result: NDArray[Any]) -> Frame:
        if self.output == "tensor":
            return to_frame(result.transpose(1, 2, 0))
        return result if self.output == "rgb" else result[..., ::-1]

    def rgb_to_output(self, rgb: Frame) -> NDArray[Any]:
        """Always a new array."""
        if self.output == "tensor":
            return np.divide(np.ascontiguousarray(rgb.transpose(2, 0, 1)), np.float32(255), dtype=np.float32)
        ordered = rgb if self.output == "rgb" else rgb[..., ::-1]
        # NumPy copies reversed channels five times faster one by one.
        return ordered.copy() if ordered.strides[2] == 1 else np.stack(list(ordered.transpose(2, 0, 1)), axis=2)


def colour_rows(nv12: Frame, rows: Rows) -> Rows:
    """The row of U and V for each pair of these rows."""
    return len(nv12) * 2 // 3 + rows[::2] // 2


@cache
def _fixed_point(formats: Formats) -> list[list[int]]:
    """For each channel, the weights of Y, U and V, and an offset that also rounds."""
    matrix, zero = (x.astype(np.float64) for x in formats.yuv_to_rgb())
    return np.rint(np.column_stack([matrix, 0.5 - matrix @ zero]) * 2**_FRACTION_BITS).astype(int).tolist()
